"""Selection of the device and of the floating-point precision."""

from contextlib import AbstractContextManager, nullcontext
from typing import Literal

import torch

from lfsr_plugin.errors import LFError
from lfsr_plugin.utils.torch_private import has_native_cpu_bf16

Precision = Literal["auto", "fp32", "bf16", "fp16"]


def select_device(name: str | torch.device | None = None) -> torch.device:
    """Return the device `name`. For None or "auto", prefer CUDA, then MPS, then the CPU."""
    if name in (None, "auto"):
        if torch.cuda.is_available():
            return torch.device("cuda")
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise LFError(f"device '{name}' is not available; try cpu, cuda, cuda:1 or mps") from error


def select_run_device(num_gpu: int | str, distributed: bool) -> str:
    """Return the device type for a training or test run. Each process uses at most one GPU.

    Args:
        num_gpu: The option of that name: a GPU count, or "auto".
        distributed: Whether the run has a process group, which MPS does not support.
    """
    device_type = select_device().type
    if distributed and device_type == "mps":
        device_type = "cpu"
    if num_gpu == "auto":
        return device_type
    if num_gpu and device_type == "cpu":
        raise LFError(f"option num_gpu is {num_gpu}, but no GPU is available; set it to auto")
    if int(num_gpu) > 1 and not distributed:
        raise LFError(
            f"for {num_gpu} GPUs, start with `torchrun --nproc_per_node={num_gpu}` and "
            "--launcher pytorch"
        )
    return device_type if num_gpu else "cpu"


def get_fastest_precision(device: torch.device) -> Precision:
    """Return a half precision if `device` supports one natively. Emulation is slower than fp32."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if device.type == "cpu" and has_native_cpu_bf16() else "fp32"


def resolve_precision(precision: Precision, device: torch.device) -> Precision:
    """Return `precision`, with "auto" replaced by the fastest precision of `device`."""
    return get_fastest_precision(device) if precision == "auto" else precision


def autocast(device: torch.device, precision: Precision) -> AbstractContextManager[object]:
    """Return the autocast context for `precision`, which must not be "auto"."""
    if precision == "fp32":
        return nullcontext()
    return torch.autocast(device.type, torch.float16 if precision == "fp16" else torch.bfloat16)
