"""LPIPS (Zhang et al., 2018), computed by its authors' library with a VGG-16 backbone."""

import importlib.util
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lfsr_plugin.checkpoints.legacy_format import load_legacy_file
from lfsr_plugin.errors import LFError
from lfsr_plugin.lightfield.layout import to_tensor

_BACKBONE_FILE_NAME = "model.safetensors"
_MIN_VIEW_SIZE = 16  # VGG-16 halves the resolution four times.


def _find_backbone_file(backbone: str) -> Path:
    from huggingface_hub import hf_hub_download

    path = Path(backbone).expanduser()
    if path.exists():
        return path / _BACKBONE_FILE_NAME if path.is_dir() else path
    try:
        return Path(hf_hub_download(backbone, _BACKBONE_FILE_NAME))
    except Exception as error:  # The hub client and its HTTP library share no exception type.
        raise LFError(
            f"{backbone} is not a local path, and the model hub download failed "
            f"({type(error).__name__}); set --lpips to a directory with the "
            f"{_BACKBONE_FILE_NAME} of a VGG-16"
        ) from error


def _read_backbone_state_dict(path: Path, keys: list[str]) -> dict[str, Tensor]:
    """Read `keys` from a VGG-16 file, where `slice2.5.weight` is named `features.5.weight`."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "pt") as file:
            return {key: file.get_tensor(f"features.{key.split('.', 1)[1]}") for key in keys}
    except (SafetensorError, OSError) as error:
        raise LFError(f"{path} is not the {_BACKBONE_FILE_NAME} of a VGG-16: {error}") from error


class LPIPS:
    """The LPIPS distance between corresponding views of two light fields. Lower is better.

    Args:
        backbone: The VGG-16 weights: a safetensors file, its directory, or a model hub repository.
        device: The device to compute on.
    """

    def __init__(self, backbone: str, device: torch.device | str = "cpu") -> None:
        packages = "lpips", "huggingface_hub", "safetensors"
        if not all(importlib.util.find_spec(name) for name in packages):
            raise LFError(f"LPIPS requires the lpips extra: pip install {' '.join(packages)}")
        import lpips

        backbone_path = _find_backbone_file(backbone)
        with warnings.catch_warnings(action="ignore"):  # It uses deprecated torchvision keywords.
            self.model = lpips.LPIPS(pretrained=False, net="vgg", pnet_rand=True, verbose=False)
        heads_path = Path(lpips.__file__).with_name("weights") / "v0.1" / "vgg.pth"
        self.model.load_state_dict(load_legacy_file(heads_path), strict=False)
        state_dict = _read_backbone_state_dict(backbone_path, list(self.model.net.state_dict()))
        try:
            self.model.net.load_state_dict(state_dict)
        except RuntimeError as error:
            raise LFError(f"the weights in {backbone_path} do not match VGG-16") from error
        self.model.to(device, memory_format=torch.channels_last)
        self.device = device
        self.description = f"version 0.1 with VGG-16 ({backbone}), on RGB; lower is better"

    @torch.no_grad()
    def __call__(self, lf: np.ndarray, gt: np.ndarray) -> np.ndarray:
        """Return the (U, V) distances between two (U, V, H, W, C) arrays, clipped to [0, 1]."""
        if min(size := gt.shape[2:4]) < _MIN_VIEW_SIZE:
            raise LFError(
                f"LPIPS requires views of at least {_MIN_VIEW_SIZE}x{_MIN_VIEW_SIZE} pixels, "
                f"got {size[0]}x{size[1]}"
            )
        scores = np.empty(gt.shape[:2])
        for u, v in np.ndindex(scores.shape):
            views = (to_tensor(x[u, v][None, None])[None, :, 0, 0] for x in (lf, gt))
            view, gt_view = (x.to(self.device).clamp(0, 1).expand(1, 3, -1, -1) for x in views)
            scores[u, v] = self.model(view, gt_view, normalize=True).item()
        return scores
