"""An adapter for the models of BasicLFSR and BasicLFSR-plus."""

import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from einops import rearrange
from torch import Tensor

from lfsr_plugin.archs.base import LFNetwork
from lfsr_plugin.archs.model_files import MODEL_MODULES, convert_model_error
from lfsr_plugin.archs.registry import register
from lfsr_plugin.errors import LFError


@register
class BasicLFSRNet(LFNetwork):
    """Wraps a model from a BasicLFSR or BasicLFSR-plus checkout.

    Args:
        model: The stem of a file passed to `--model_file`, such as "EPIT".
        ang_res: Number of views per axis.
        upscale: Spatial scale factor.
    """

    fixed_grid = True
    published_tiles = True
    floats_per_pixel = 1 << 15  # Unknown. This value runs one tile at a time, as BasicLFSR does.

    def __init__(self, model: str, ang_res: int = 5, upscale: int = 4) -> None:
        super().__init__(upscale)
        module = MODEL_MODULES.get(model)
        if module is None or not hasattr(module, "get_model"):
            raise LFError(
                f"model '{model}' is not imported; add --model_file <directory>/{model}.py "
                "from your BasicLFSR checkout"
            )
        self.ang_res, self.grid = ang_res, (ang_res, ang_res)
        # BasicLFSR-plus models take RGB light fields; BasicLFSR models take luma mosaics.
        imports = {getattr(value, "__module__", None) for value in vars(module).values()}
        is_plus = Path(str(module.__file__)).parent.name == "SSR" or "utils.utils" in imports
        self.channels = 3 if is_plus else 1
        args = SimpleNamespace(angRes_in=ang_res, angRes_out=ang_res, scale_factor=upscale)
        args.angRes = ang_res  # The name in BasicLFSR-plus.
        args.device = "cuda" if torch.cuda.is_available() else "cpu"
        try:
            self.network = module.get_model(args)
            if hasattr(module, "weights_init"):
                self.network.apply(module.weights_init)
        except Exception as error:
            raise convert_model_error(error)  # noqa: B904

    def _run_model(self, *inputs: Any) -> Any:
        try:
            return self.network(*inputs)
        except Exception as error:
            raise convert_model_error(error)  # noqa: B904

    def forward(self, lf: Tensor) -> Tensor:
        self.check_input(lf)
        if self.channels == 3:
            return self._run_model(lf, None)["SR"]
        mosaic = rearrange(lf, "b c u v h w -> b c (u h) (v w)")
        mosaic = self._run_model(mosaic, [self.ang_res] * 2)
        return rearrange(mosaic, "b c (u h) (v w) -> b c u v h w", u=self.ang_res, v=self.ang_res)

    def convert_state_dict(self, state_dict: dict[str, Tensor]) -> dict[str, Tensor]:
        return {f"network.{key}": tensor for key, tensor in state_dict.items()}


def parse_checkpoint_name(path: Path) -> dict[str, Any] | None:
    """Return the `BasicLFSRNet` options that the file name of `path` encodes, or None.

    BasicLFSR uses names like `EPIT_5x5_4x_model.pth`. BasicLFSR-plus uses names like
    `EPIT_SSR_4x_SSR_epoch_80_model.pth`, for which `ang_res` keeps its default.
    """
    match = re.match(r"(?P<model>.+)_(?P<ang_res>\d+)x\2_(?P<upscale>\d)x", path.name)
    match = match or re.match(r"(?P<model>.+)_(?P<upscale>\d)x_SSR_", path.name)
    if not match:
        return None
    sizes = {key: int(value) for key, value in match.groupdict().items() if key != "model"}
    return {"type": "BasicLFSRNet", "model": match["model"], **sizes}
