import numpy as np
import pytest

from lfsr_plugin.geometry.synthesis import blend_views, warp_views
from lfsr_plugin.lightfield.color import to_float
from tests.helpers.disparity import make_two_layer_scene
from tests.helpers.light_fields import make_planar_scene, make_random_array


def compute_psnr(actual, expected, border=8):
    error = (actual - to_float(expected))[..., border:-border, border:-border, :]
    return -10 * np.log10(np.mean(error**2))


@pytest.mark.parametrize(
    ("grid", "strides"), [((1, 5), (1, 4)), ((4, 1), (3, 1)), ((3, 5), (2, 2))]
)
def test_plane_is_interpolated_and_input_views_are_copied(grid, strides):
    gt = make_planar_scene(grid, (48, 64), 1)
    inputs = np.s_[:: strides[0], :: strides[1]]
    actual = warp_views(gt[inputs], grid)
    np.testing.assert_array_equal(actual[inputs], to_float(gt[inputs]))
    assert compute_psnr(actual, gt) > 45


@pytest.mark.parametrize(
    "reorder",
    [
        lambda lf: lf,
        lambda lf: lf[::-1, ::-1],
        lambda lf: lf[:, ::-1],
        lambda lf: lf.swapaxes(0, 1),
    ],
    ids=["row-major", "reversed", "opposite-parallax", "swapped-axes"],
)
def test_occlusions_are_rendered_in_the_stored_orientation(reorder):
    gt = reorder(make_two_layer_scene((5, 7), near=-1, far=1)[0])
    lq, grid = gt[::2, ::2], gt.shape[:2]
    assert compute_psnr(warp_views(lq, grid), gt) > compute_psnr(blend_views(lq, grid), gt) + 10


def test_snake_order_becomes_row_major():
    gt = make_planar_scene((5, 7), (48, 64), 1)
    lq = gt[::2, ::2].copy()
    lq[1] = lq[1, ::-1]
    assert compute_psnr(warp_views(lq, (5, 7)), gt) > 45


def test_unequal_baselines_and_gains_are_interpolated():
    gt = make_two_layer_scene((5, 5), near=-1, far=1)[0] / 255
    gt = (gt * np.linspace(0.7, 1, 5)[:, None, None, None]).astype(np.float32)
    lq = gt[::4, ::2]
    assert compute_psnr(warp_views(lq, (5, 5)), gt) > compute_psnr(blend_views(lq, (5, 5)), gt) + 10


def test_blank_view_does_not_darken_its_neighbors():
    gt = make_planar_scene((5, 5), (48, 64), 1)
    lq = gt[::2, ::2].copy()
    lq[0, 0] = 0
    actual = warp_views(lq, (5, 5))
    assert not actual[0, 0].any()
    assert compute_psnr(actual[1], gt[1]) > 40


def test_transparent_pixels_do_not_tint_outlines():
    alpha = np.where(make_planar_scene((1, 2), (40, 56), 3, channels=1) > 128, 255, 0)
    lq = np.concatenate([alpha * [1, 0, 0] + (255 - alpha) * [0, 1, 0], alpha], 4).astype("u1")
    actual = warp_views(lq, (1, 3))[0, 1]
    is_outline = (actual[..., 3] > 0.3) & (actual[..., 3] < 0.7)
    assert is_outline.any()
    assert actual[is_outline, 1].max() < 0.05


def test_blend_views_is_bilinear():
    lf = make_random_array(2, 3, 4, 5, 1, dtype=np.float32)
    actual = blend_views(lf, (5, 7))
    np.testing.assert_array_equal(actual[::4, ::3], lf)
    expected = np.einsum("u,v,uv...", [3 / 4, 1 / 4], [0, 1 / 3, 2 / 3], lf)
    np.testing.assert_allclose(actual[1, 5], expected, atol=1e-6)
