import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from torch._subclasses import FakeTensorMode

from lfsr_plugin.degradations import BatchRNG, Degradation
from lfsr_plugin.degradations.pipeline import apply_gaussian_blur
from lfsr_plugin.lightfield.layout import to_tensor
from lfsr_plugin.lightfield.resize import downsample
from tests.helpers.environment import requires_gpu
from tests.helpers.light_fields import make_planar_scene


def test_gaussian_blur_matches_scipy():
    lf = to_tensor(make_planar_scene())
    expected = gaussian_filter(lf.numpy(), 1.5, radius=5, axes=(-2, -1))
    np.testing.assert_allclose(apply_gaussian_blur(lf, 1.5), expected, atol=1e-6)


@given(
    st.tuples(st.sampled_from([1, 3]), st.integers(1, 3), st.integers(1, 4)),
    st.tuples(st.integers(1, 9), st.integers(1, 19)),
    st.integers(2, 4),
    st.integers(0, 999),
)
def test_camera_depends_only_on_sample_seed(channels_and_grid, lq_size, scale, seed):
    gt = torch.rand(6, *channels_and_grid, *(scale * length for length in lq_size))
    degradation = Degradation(scale, "camera")
    lq, target = degradation(gt, BatchRNG(range(seed, seed + 6), gt.device))
    assert lq.shape == (6, *channels_and_grid, *lq_size)
    assert target.shape == gt.shape
    assert 0 <= lq.min() <= lq.max() <= 1 + 1e-6
    single_lq, _ = degradation(gt[4:5], BatchRNG([seed + 4], gt.device))
    assert (single_lq[0] - lq[4]).abs().mean() < 1e-4  # A tie may round in either direction.


def test_rig_artifacts_apply_to_input_and_target():
    gt = to_tensor(make_planar_scene(size=(32, 40))).expand(150, -1, -1, -1, -1, -1)
    lq, target = Degradation(2, "camera")(gt, BatchRNG(range(150), gt.device))
    is_changed = (target != gt).flatten(1).any(1)
    assert 25 < is_changed.sum() < 55  # 27% of the samples have at least one artifact.
    target_error, gt_error = (
        (lq - downsample(reference, 2))[is_changed].square().mean() for reference in (target, gt)
    )
    assert target_error < gt_error / 2


def test_describe_lists_steps_in_order():
    assert Degradation(4).describe() == "MATLAB's antialiased bicubic reduction"
    text = Degradation(4, "camera", blur=(0, 3), noise=(15, 15)).describe()
    assert text.index("sigma 0 to 3") < text.index("camera") < text.index("15 levels")


def test_degradation_does_not_copy_values_to_host():
    degradation = Degradation(2, "camera", blur=(1, 2), noise=(3, 4))
    with FakeTensorMode(allow_non_fake_inputs=True):  # Reading a fake tensor's values raises.
        gt = torch.empty(60, 3, 2, 3, 8, 8)
        lq, _ = degradation(gt, BatchRNG(range(60), gt.device))
    assert lq.shape == (60, 3, 2, 3, 4, 4)


@requires_gpu
def test_camera_is_deterministic_on_cuda():
    gt, degradation = torch.rand(60, 3, 2, 3, 8, 8, device="cuda"), Degradation(2, "camera")
    first, second = (degradation(gt, BatchRNG(range(60), gt.device))[0] for _ in range(2))
    assert first.is_cuda
    assert torch.equal(first, second)
