"""Process-group setup for GPUs, with `torch.distributed` and CUDA mocked."""

import os
from datetime import timedelta
from unittest.mock import Mock, patch

import pytest

from lfsr_plugin import LFError
from lfsr_plugin.training import distributed

SLURM = {"SLURM_PROCID": "5", "SLURM_LOCALID": "1", "SLURM_NTASKS": "8", "SLURM_NODELIST": "n"}
TORCHRUN = {"RANK": "5", "LOCAL_RANK": "1", "WORLD_SIZE": "8", "MASTER_ADDR": "127.0.0.1"}


@pytest.mark.parametrize(("launcher", "environment"), [("pytorch", TORCHRUN), ("slurm", SLURM)])
def test_gpu_ranks_use_nccl_with_long_timeout(tmp_path, monkeypatch, launcher, environment):
    (tmp_path / "scontrol").write_text("#!/bin/sh\necho 127.0.0.1; echo second")
    (tmp_path / "scontrol").chmod(0o755)
    monkeypatch.setattr(distributed, "dist", Mock())
    monkeypatch.setattr(distributed, "torch", Mock(**{"cuda.device_count.return_value": 4}))
    with (
        patch.dict(os.environ, environment | {"PATH": str(tmp_path)}),
        distributed.init_distributed(launcher, {"num_gpu": 1, "dist_params": None}),
    ):
        assert TORCHRUN.items() <= os.environ.items()
    distributed.torch.cuda.set_device.assert_called_once_with(1)
    distributed.dist.init_process_group.assert_called_once_with("nccl", timeout=timedelta(hours=2))
    distributed.dist.destroy_process_group.assert_called_once()


def test_slurm_respects_master_addr_without_scontrol(tmp_path, monkeypatch):
    monkeypatch.setattr(distributed, "dist", Mock())
    options, environment = {"num_gpu": 0, "dist_params": None}, SLURM | {"PATH": str(tmp_path)}
    with (
        patch.dict(os.environ, environment | {"MASTER_ADDR": "localhost"}),
        distributed.init_distributed("slurm", options),
    ):
        assert (os.environ["MASTER_ADDR"], os.environ["RANK"]) == ("localhost", "5")
    with (
        patch.dict(os.environ, environment | {"MASTER_ADDR": ""}),
        pytest.raises(LFError, match=r"cannot run scontrol .* export MASTER_ADDR"),
        distributed.init_distributed("slurm", options),
    ):
        pass


@pytest.mark.parametrize(
    ("error", "is_destroyed"),
    [(distributed.CollectiveExit(143), True), (SystemExit(143), False), (OSError("full"), False)],
)
def test_group_is_destroyed_only_if_ranks_agree(monkeypatch, error, is_destroyed):
    monkeypatch.setattr(distributed, "dist", Mock())
    with (
        patch.dict(os.environ, TORCHRUN),
        pytest.raises(type(error)),
        distributed.init_distributed("pytorch", {"num_gpu": 0}),
    ):
        raise error
    assert distributed.dist.destroy_process_group.called == is_destroyed
