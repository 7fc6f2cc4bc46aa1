"""`lfsr demo`: render scenes, train and test a small network through BasicSR, and compare it."""

from pathlib import Path

from lfsr_plugin.commands.compare import CompareOptions, run_compare
from lfsr_plugin.data.prepare import list_rendered_entries, write_stores
from lfsr_plugin.errors import LFError
from lfsr_plugin.integration import launch
from lfsr_plugin.integration.yaml_loader import BUNDLED_OPTIONS_DIRECTORY
from lfsr_plugin.utils.filesystem import list_directory
from lfsr_plugin.weights import get_default_name

_SCENE_COUNT = 40
_MARKER_FILE = ".lfsr_demo"


def run_demo(directory: Path, step_count: int | None) -> None:
    """Run the demo and print its comparison table.

    Args:
        directory: The output directory. It must be new, empty, or that of a previous demo.
        step_count: The number of training steps; None for that of `train_demo.yml`.
    """
    launch.require_basicsr()
    if directory.is_dir() and list_directory(directory) and not (directory / _MARKER_FILE).exists():
        raise LFError(f"--out must be empty or hold a previous demo; {directory} has other files")
    directory.mkdir(parents=True, exist_ok=True)
    (directory / _MARKER_FILE).touch()
    train, test = write_stores(list_rendered_entries(_SCENE_COUNT), directory / "datasets")
    weights = directory / "experiments" / "demo" / "models" / "net_g_latest.pth"
    overrides_by_phase = {
        "train": [f"datasets:train:dataroot_gt={train}", f"datasets:val:dataroot_gt={test}"],
        "test": [f"datasets:test:dataroot_gt={test}", f"path:pretrain_network_g={weights}"],
    }
    if step_count:
        overrides_by_phase["train"].append(f"train:total_iter={step_count}")
    for phase, overrides in overrides_by_phase.items():
        option_file = BUNDLED_OPTIONS_DIRECTORY / f"{phase}_demo.yml"
        args = launch.parse_arguments(["-opt", str(option_file), "--force_yml", *overrides])
        launch.run_pipeline(phase, args, directory)
    methods = ["bicubic", f"just trained={weights}", f"bundled={get_default_name(4, 'light')}"]
    options = CompareOptions(str(test), scales=[4], overwrite=True)
    print()
    run_compare(methods, directory / "report", options)
    print(f"Crops: {directory / 'report' / 'figures' / 'crops.png'}")
