import cv2
import pytest
import torch

from lfsr_plugin.degradations import BatchRNG
from lfsr_plugin.degradations.jpeg import apply_jpeg
from lfsr_plugin.lightfield.layout import to_array, to_tensor
from tests.helpers.light_fields import make_planar_scene, make_random_array


@pytest.mark.parametrize(("quality", "is_subsampled"), [(80, True), (65, True), (90, False)])
def test_jpeg_artifacts_match_libjpeg(quality, is_subsampled):
    image = make_planar_scene((1, 1), (43, 70))[0, 0] // 2 + make_random_array(43, 70, 3) // 8 + 40
    sampling = getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{420 if is_subsampled else 444}")
    flags = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, sampling]
    _, encoded = cv2.imencode(".jpg", image[..., ::-1], flags)
    expected = cv2.imdecode(encoded, cv2.IMREAD_COLOR)[..., ::-1]

    batch = to_tensor(image[None, None])[None]
    batch_rng = BatchRNG([0], batch.device)
    decoded = apply_jpeg(batch, torch.tensor(quality), torch.tensor(is_subsampled), batch_rng)
    actual = 255 * to_array(decoded[0])[0, 0]
    assert (actual - expected)[:32, :64].std() < 0.5 * (actual - image).std()
