"""The default weights keep blur that belongs to the scene, and still remove lens blur and noise."""

import cv2
import numpy as np
import pytest
import torch

from lfsr_plugin import upscale
from lfsr_plugin.inference.consistency import restore_scene_blur
from lfsr_plugin.lightfield.resize import upsample
from lfsr_plugin.rendering import render_scene
from tests.helpers.light_fields import make_random_array


def blur_image(image, sigma):
    return cv2.GaussianBlur(image, (0, 0), sigma)


def downsample_image(image, scale):
    return cv2.resize(image, None, fx=1 / scale, fy=1 / scale, interpolation=cv2.INTER_AREA)


def map_views(function, lf):
    return np.array([[function(view) for view in row] for row in lf])


def correct_image(sr, lq):
    tensors = (torch.from_numpy(image).movedim(2, 0) for image in (sr, lq))
    return restore_scene_blur(*tensors).movedim(0, 2).numpy()


def compute_rmse(actual, expected):
    return np.sqrt(np.mean((actual - expected) ** 2))


@pytest.fixture
def texture():
    return blur_image(make_random_array(96, 256, 3, dtype="f4"), 2.5)


def test_sharpening_of_one_region_is_undone(texture):
    sr = texture.copy()
    sr[:, 160:] += 0.5 * (texture - blur_image(texture, 1.7))[:, 160:]
    corrected = correct_image(sr, downsample_image(texture, 2))
    region = np.s_[:, 180:]
    error_before = compute_rmse(sr[region], texture[region])
    assert compute_rmse(corrected[region], texture[region]) < 0.3 * error_before


def test_uniform_deblurring_is_kept(texture):
    # Detail below 8-bit rounding is blended with interpolation, so this requires full contrast.
    texture = 0.5 + 4 * (texture - 0.5)
    blurred = blur_image(texture, 1.2)
    corrected = correct_image(texture, downsample_image(blurred, 2))
    assert compute_rmse(corrected, texture) < 0.3 * compute_rmse(blurred, texture)


def test_denoising_is_kept(texture):
    noise = np.random.default_rng(0).normal(0, 0.03, (48, 128, 3)).astype("f4")
    corrected = correct_image(texture, downsample_image(texture, 2) + noise)
    assert compute_rmse(corrected, texture) < 0.15 * 0.03


@pytest.mark.parametrize("scale", [1, 2, 3, 4])
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 2, 5), (1, 19, 7)])
def test_constant_view_is_unchanged(shape, scale):
    lq = torch.full(shape, 0.4)
    torch.testing.assert_close(restore_scene_blur(upsample(lq, scale), lq), upsample(lq, scale))


@pytest.mark.parametrize("scale", [2, 4])
def test_defocused_half_is_not_worse_than_bicubic(scale):
    gt = render_scene(np.random.default_rng(2), (3, 3), (48, 160), max_disparity=2)
    gt[:, :, :, 80:] = map_views(lambda view: blur_image(view, 2), gt)[:, :, :, 80:]
    lq = map_views(lambda view: np.rint(255 * downsample_image(view, scale)).astype("u1"), gt)
    default_error, bicubic_error = (
        compute_rmse(upscale(lq, weights, scale)[:, :, :, 96:], gt[:, :, :, 96:])
        for weights in (None, "bicubic")
    )
    assert default_error < bicubic_error
