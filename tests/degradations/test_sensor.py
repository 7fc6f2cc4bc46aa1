import pytest
import torch

from lfsr_plugin.degradations import BatchRNG, sensor
from lfsr_plugin.lightfield.color_tensor import to_luma


@pytest.mark.parametrize("transform", [sensor.simulate_demosaicing, sensor.blur_chroma])
def test_chroma_artifacts_preserve_luma(transform):
    lf = torch.rand(2, 3, 2, 3, 8, 9)
    transformed = transform(lf, BatchRNG([0, 1], lf.device))
    torch.testing.assert_close(to_luma(transformed), to_luma(lf))
    assert (transformed - lf).abs().mean() > 0.02
