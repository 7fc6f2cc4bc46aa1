import numpy as np

from lfsr_plugin.metrics.aggregation import SceneScores, compute_overall_means


def test_overall_mean_weights_sets_equally():
    scenes = [
        SceneScores(set_name, "", (), {"psnr": np.array(psnr)})
        for set_name, psnr in [("a", [9, 11]), ("a", 20), ("b", 45)]
    ]
    assert compute_overall_means(scenes) == {"psnr": 30}
