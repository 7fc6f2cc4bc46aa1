"""Compare the paper's recipe with the fast recipe and its ablations, on full-size SAMSSR-l.

python -m benchmarks.convergence [--stores DIR] [--steps N]
"""

import argparse
import json
import tempfile
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path

from benchmarks.common import print_header, print_row
from lfsr_plugin.data.prepare import list_rendered_entries, write_stores
from lfsr_plugin.integration import launch

Recipe = tuple[str, list[str]]
"""The name of an option file, and its `--force_yml` overrides."""


def _make_paper_recipe(step_count: int) -> Recipe:
    milestones = [step_count * epoch // 65 for epoch in (20, 40, 60)]
    overrides = [f"train:total_iter={step_count}", f"train:scheduler:milestones={milestones}"]
    return "train_samssr_x4", overrides


def _make_fast_recipe(step_count: int, *overrides: str) -> Recipe:
    schedule = [f"train:total_iter={step_count}", "train:warmup_iter=20"]
    return "train_samssr_x4_fast", [*schedule, *overrides]


def _make_recipes(step_count: int) -> dict[str, Recipe]:
    sixth = step_count // 6
    return {
        "The paper's: Adam at 2e-4, halved three times": _make_paper_recipe(step_count),
        "Fast, half as long": _make_fast_recipe(step_count // 2),
        "The paper's, a sixth as long": _make_paper_recipe(sixth),
        "Fast, a sixth as long": _make_fast_recipe(sixth),
        "The same without `quick_start`": _make_fast_recipe(sixth, "train:quick_start=false"),
        "The same with L1 loss": _make_fast_recipe(sixth, "train:pixel_opt:type=L1Loss"),
        "The same with Adam at 3e-3": _make_fast_recipe(
            sixth, "train:optim_g={type: Adam, lr: 0.003}"
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--stores",
        type=Path,
        help="directory of train.lmdb and test.lmdb (default: rendered scenes)",
    )
    parser.add_argument("--steps", type=int, default=1300, help="steps of the paper's recipe")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        if not args.stores:
            write_stores(list_rendered_entries(30), root)
        store_directory = args.stores or root
        common_overrides = [
            "network_g:num_group=5",
            f"datasets:train:dataroot_gt={store_directory}/train.lmdb",
            f"datasets:val:dataroot_gt={store_directory}/test.lmdb",
            "datasets:train:gt_size=48",
            "datasets:train:batch_size_per_gpu=2",
            "datasets:train:num_worker_per_gpu=0",
        ]
        print_header("Recipe", "Steps", "Final validation PSNR")
        recipes = _make_recipes(args.steps)
        for index, (label, (option_file, overrides)) in enumerate(recipes.items()):
            argv = ["-opt", option_file, "--force_yml", f"name=run{index}"]
            argv += [*common_overrides, *overrides]
            with redirect_stderr(StringIO()):
                launch.run_pipeline("train", launch.parse_arguments(argv), root)
            (score_file,) = root.glob(f"experiments/run{index}/scores/*.json")
            scores = json.loads(score_file.read_text())
            print_row(label, scores["iter"], f"{scores['mean']['psnr']:.2f}")


if __name__ == "__main__":
    main()
