import numpy as np

from lfsr_plugin.metrics.aggregation import SceneScores, compute_paired_difference

SET_NAMES = "a" * 10 + "b" * 4 + "c" * 2 + "d" * 5 + "e" * 2  # The benchmark's scene counts.


def make_scene_scores(psnrs):
    return [
        SceneScores(set_name, "", (), {"psnr": psnr})
        for set_name, psnr in zip(SET_NAMES, psnrs, strict=True)
    ]


def test_interval_has_95_percent_coverage_with_unequal_sets():
    baseline, covered_count = make_scene_scores(np.zeros(len(SET_NAMES))), 0
    for psnrs in np.random.default_rng(0).normal(1, 0.3, (500, len(SET_NAMES))):
        difference = compute_paired_difference(make_scene_scores(psnrs), baseline, "psnr")
        covered_count += difference.low < 1 < difference.high
    assert 460 <= covered_count <= 490


def test_single_scene_has_no_interval():
    scenes, baseline = (make_scene_scores(np.full(len(SET_NAMES), psnr)) for psnr in (1.0, 0.0))
    assert compute_paired_difference(scenes[:1], baseline[:1], "psnr").low is None
