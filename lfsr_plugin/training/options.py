"""The schemas of the `path:`, `train:` and `val:` sections. Field names are option keys."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from lfsr_plugin.inference.options import InferenceOptions
from lfsr_plugin.utils.config import BaseOptions
from lfsr_plugin.utils.device import Precision


class PathOptions(BaseOptions):
    """The `path:` section."""

    pretrain_network_g: str | None = None
    strict_load_g: bool = True
    param_key_g: str | None = None
    resume_state: str | None = None
    experiments_root: str | None = None
    results_root: str | None = None


class TrainOptions(BaseOptions):
    """The `train:` section."""

    total_iter: PositiveInt | None = None
    time_limit: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """In minutes. `total_iter` is then None until the step rate has been measured."""
    optim_g: dict[str, Any]
    scheduler: dict[str, Any] | None = None
    quick_start: bool = False
    warmup_iter: int = -1
    pixel_opt: dict[str, Any] | None = None
    perceptual_opt: dict[str, Any] | None = None
    losses: dict[str, dict[str, Any] | None] | None = None
    aux_loss_weight: NonNegativeFloat = 1
    """The weight of the losses of all outputs but the last, if the network returns several."""
    ema_decay: Annotated[float, Field(ge=0, lt=1)] = 0
    precision: Precision = "fp32"
    compile: bool | Literal["reduce-overhead", "max-autotune"] = False
    cuda_graph: bool = True
    accumulate: PositiveInt = 1
    clip_grad_norm: PositiveFloat | None = None
    checkpointing: bool = False


class ValOptions(InferenceOptions):
    """The `val:` section."""

    mend_parallax: bool = False
    """Off by default, unlike in `upscale`, so that a score measures the network alone."""
    val_freq: PositiveInt = 5000
    save_img: bool = False
    metrics: dict[str, dict[str, Any]] | None = None
    pbar: bool = False
    suffix: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    """Appended to the name of each scene that a test saves."""
