"""Process-group setup (NCCL on GPUs, Gloo on CPUs) and collectives that also work without one."""

import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from lfsr_plugin.errors import LFError

_COLLECTIVE_TIMEOUT = timedelta(hours=2)  # Must exceed the slowest rank's validation time.
_CONNECTION_ERROR_PATTERN = re.compile(
    "(closed|reset) by (remote )?peer|Broken pipe|ncclRemoteError"
)


class CollectiveExit(SystemExit):
    """An exit that all ranks have agreed on, so that none is waiting in a collective."""


def _get_first_slurm_node() -> str:
    hint = "export MASTER_ADDR as the host name of the job's first node"
    command = ["scontrol", "show", "hostname", os.environ.get("SLURM_NODELIST", "")]
    try:
        result = subprocess.run(command, capture_output=True, text=True)
    except OSError as error:
        raise LFError(f"cannot run scontrol ({error.strerror}); {hint}") from error
    if result.returncode or not result.stdout.strip():
        raise LFError(f"scontrol failed to list the job's nodes ({result.stderr.strip()}); {hint}")
    return result.stdout.split()[0]


def _get_slurm_environment(port: int | None) -> dict[str, str]:
    """Translate Slurm's environment variables into those that torchrun sets."""
    if "SLURM_PROCID" not in os.environ:
        raise LFError("--launcher slurm requires srun, but SLURM_PROCID is not set")
    # Under --gpus-per-task, each task sees only its own GPU, as device 0.
    local_rank = int(os.environ["SLURM_LOCALID"]) % max(torch.cuda.device_count(), 1)
    return {
        "RANK": os.environ["SLURM_PROCID"],
        "WORLD_SIZE": os.environ["SLURM_NTASKS"],
        "LOCAL_RANK": str(local_rank),
        "MASTER_ADDR": os.environ.get("MASTER_ADDR") or _get_first_slurm_node(),
        "MASTER_PORT": str(port or os.environ.get("MASTER_PORT", 29500)),
    }


@contextmanager
def init_distributed(launcher: str, opt: Mapping[str, Any]) -> Iterator[None]:
    """Create the default process group for the duration of the context.

    After an error the group is not destroyed. Under NCCL that can block while the other ranks are
    in a collective, before the error has been printed.

    Args:
        launcher: "pytorch" under torchrun, "slurm" under srun, or "none" for a single process.
        opt: The run's options, of which `num_gpu` and `dist_params:port` are read.
    """
    if launcher == "none":
        if (world_size := int(os.environ.get("WORLD_SIZE", 1))) > 1:
            raise LFError(f"WORLD_SIZE is {world_size}; under torchrun, add --launcher pytorch")
        yield
        return
    if launcher == "slurm":
        os.environ.update(_get_slurm_environment((opt["dist_params"] or {}).get("port")))
    if "RANK" not in os.environ:
        raise LFError(
            "--launcher pytorch requires torchrun: torchrun --nproc_per_node=2 basicsr/train.py ..."
        )
    if opt["num_gpu"]:
        local_rank, gpu_count = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
        if local_rank >= gpu_count:
            raise LFError(
                f"LOCAL_RANK is {local_rank}, but this node has {gpu_count} GPUs; "
                "lower --nproc_per_node"
            )
        torch.cuda.set_device(local_rank)
    # GPU runs use NCCL alone: Gloo cannot connect nodes whose host names resolve to loopback.
    dist.init_process_group("nccl" if opt["num_gpu"] else "gloo", timeout=_COLLECTIVE_TIMEOUT)
    try:
        yield
    except CollectiveExit:
        dist.destroy_process_group()
        raise
    dist.destroy_process_group()


@contextmanager
def _convert_connection_error() -> Iterator[None]:
    """Report a failed peer in one line, so that a traceback does not hide that rank's message."""
    try:
        yield
    except RuntimeError as error:
        if not _CONNECTION_ERROR_PATTERN.search(str(error)):
            raise
        raise LFError(
            f"rank {dist.get_rank()} lost its connection to another rank; see that rank's error"
        ) from error


def is_nccl() -> bool:
    """Return whether collectives run on GPUs, where reading a result waits for queued kernels."""
    return dist.is_initialized() and dist.get_backend() == "nccl"


@_convert_connection_error()
def barrier() -> None:
    """Block until all ranks have called this function."""
    if dist.is_initialized():
        dist.barrier(device_ids=[torch.cuda.current_device()] if is_nccl() else None)


@_convert_connection_error()
def all_gather_objects[T](value: T) -> list[T]:
    """Return the picklable `value` of every rank, in rank order."""
    if not dist.is_initialized():
        return [value]
    values: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


@_convert_connection_error()
def all_reduce_max(value: int) -> int:
    """Return the maximum of `value` over all ranks."""
    if not dist.is_initialized():
        return value
    tensor = torch.tensor(value, device="cuda" if is_nccl() else "cpu")
    dist.all_reduce(tensor, dist.ReduceOp.MAX)
    return int(tensor)


@_convert_connection_error()
def all_reduce_mean_(tensor: Tensor) -> Tensor:
    """Average `tensor` over all ranks in place, and return it."""
    if dist.is_initialized():
        dist.all_reduce(tensor)
        tensor /= dist.get_world_size()
    return tensor


@_convert_connection_error()
def broadcast_tensors(tensors: Iterable[Tensor]) -> None:
    """Overwrite `tensors` with the values of rank 0."""
    if dist.is_initialized():
        for tensor in tensors:
            dist.broadcast(tensor.detach(), 0)
