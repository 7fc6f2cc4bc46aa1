import numpy as np
import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from lfsr_plugin import LFError
from lfsr_plugin.lightfield.color import to_float, to_luma
from lfsr_plugin.lightfield.layout import to_tensor
from lfsr_plugin.metrics.psnr_ssim import (
    calculate_lf_epi_ssim,
    calculate_lf_psnr,
    calculate_lf_ssim,
    compute_psnr,
    compute_view_scores,
    score_views,
)
from tests.helpers.environment import requires_gpu
from tests.helpers.light_fields import make_planar_scene, make_random_array


@pytest.mark.parametrize("size", [(11, 23), (60, 6100)])
def test_scores_match_scikit_image(size):
    gt = to_float(make_planar_scene((2, 3), size))
    sr = gt + 0.2 * (make_random_array(*gt.shape, dtype="f4") - 0.4)
    scores = score_views(sr, gt)
    for view in np.ndindex(2, 3):
        x, y = (to_luma(lf[view])[..., 0].astype(float) for lf in (gt, sr))
        expected = [
            peak_signal_noise_ratio(x, y, data_range=1),
            structural_similarity(
                x, y, data_range=1, gaussian_weights=True, use_sample_covariance=False
            ),
            structural_similarity(x, y, data_range=2, gaussian_weights=True),
        ]
        assert [score[view] for score in scores.values()] == pytest.approx(expected, abs=1e-5)
    batches = to_tensor(sr)[None], to_tensor(gt)[None]
    assert calculate_lf_psnr(*batches) == pytest.approx(scores["psnr"].mean())
    benchmark_ssim = calculate_lf_ssim(*batches, benchmark=True)
    assert benchmark_ssim == pytest.approx(scores["ssim_benchmark"].mean())


def test_compute_psnr_averages_squared_error_over_dim():
    sr, gt = make_random_array(2, 3, 5, 7, dtype="f4")
    expected = [peak_signal_noise_ratio(y, x, data_range=1) for x, y in zip(sr, gt, strict=True)]
    np.testing.assert_allclose(compute_psnr(sr, gt, (1, 2)), expected, atol=1e-5)
    expected = peak_signal_noise_ratio(gt, sr, data_range=1)
    assert float(compute_psnr(sr, gt)) == pytest.approx(expected, abs=1e-5)


def test_rgb_psnr_includes_all_channels():
    gt, sr = make_planar_scene((1, 2)), make_planar_scene((1, 2), seed=1)
    expected = np.mean([peak_signal_noise_ratio(gt[0, v], sr[0, v]) for v in range(2)])
    assert calculate_lf_psnr(sr, gt, rgb=True) == pytest.approx(expected, abs=1e-5)
    assert calculate_lf_psnr(gt, gt) == np.inf


def test_epi_ssim_detects_flicker_between_views_and_ssim_does_not():
    gt = to_float(make_planar_scene((5, 5), channels=1))
    flicker = 0.05 * (-1.0) ** np.indices((5, 5)).sum(0)[..., None, None, None]
    assert calculate_lf_epi_ssim(gt, gt) == pytest.approx(1)
    assert calculate_lf_epi_ssim(gt + 0.05, gt) > 0.98
    assert calculate_lf_epi_ssim(gt + flicker, gt) < 0.93
    assert calculate_lf_ssim(gt + flicker, gt) > 0.98


def test_shape_mismatch_raises():
    with pytest.raises(LFError, match="must have the same shape"):
        calculate_lf_psnr(make_random_array(1, 1, 12, 12, 3), make_random_array(2, 2, 12, 12, 3))


def test_tensor_is_scored_against_uint8_array_on_its_device():
    gt = make_planar_scene((2, 3), (20, 31))[::-1]
    sr = to_float(gt) + 0.1 * make_random_array(*gt.shape, dtype="f4")
    expected = score_views(sr, to_float(gt))
    with torch.autocast("cpu", torch.bfloat16):
        actual = score_views(to_tensor(sr).requires_grad_(), gt)
    for metric in expected:
        np.testing.assert_allclose(actual[metric], expected[metric], atol=1e-5)
    meta_scores = compute_view_scores(to_tensor(sr).to("meta"), gt)
    assert (meta_scores.device.type, meta_scores.shape) == ("meta", (3, 2, 3))


@requires_gpu
def test_gpu_scores_match_cpu():
    gt, sr = make_planar_scene(), to_tensor(make_planar_scene(seed=1))
    for metric in (calculate_lf_psnr, calculate_lf_ssim, calculate_lf_epi_ssim):
        assert metric(sr.cuda(), gt) == pytest.approx(metric(sr, gt), abs=1e-5)
