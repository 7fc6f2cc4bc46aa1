"""Captured training steps. On a CPU, a recorded list of ATen operations emulates a CUDA graph."""

import copy
import logging
import sys
from contextlib import nullcontext
from unittest.mock import MagicMock, Mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from lfsr_plugin.archs import EPIResNet
from lfsr_plugin.training import cuda_graphs, distributed
from lfsr_plugin.training.cuda_graphs import WARMUP_CALL_COUNT
from tests.helpers.environment import requires_gpu
from tests.helpers.networks import (
    CAPTURE_NET_OPTIONS,
    DISTGSSR_OPTIONS,
    EPI_RESNET_OPTIONS,
    EPIT_OPTIONS,
    INTERNET_OPTIONS,
    LFT_OPTIONS,
    PER_VIEW_OPTIONS,
    SAMSSR_OPTIONS,
    SHEAR_ATTENTION_OPTIONS,
    build_random_network,
)
from tests.helpers.pipelines import (
    assert_same_weights,
    load_saved_checkpoint,
    run_pipeline,
    write_train_options,
)
from tests.helpers.trainers import get_trainer_state, make_batch, make_trainer

MUON = {"type": "Muon", "lr": 0.01, "weight_decay": 0.1}
TRAIN_OPTIONS = {"ema_decay": 0.5, "warmup_iter": 7, "scheduler": {"type": "LinearDecayLR"}}
LOSSES = {"epi": {"type": "EpipolarGradientLoss"}, "fft": {"type": "FourierLoss"}}
SYNCHRONIZING_OPS = (torch.ops.aten._local_scalar_dense.default, torch.ops.aten.nonzero.default)
DEVICES = ["cpu", pytest.param("cuda", marks=requires_gpu)]


class FakeGraph(TorchDispatchMode):
    """Emulates a CUDA graph: a replay uses the captured tensors' memory and Python scalars.

    A transfer to or from the host fails the capture, and `roll_back` undoes its effects.
    """

    def __init__(self):
        super().__init__()
        self.operations, self.backups = [], []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        is_upload = function is torch.ops.aten.lift_fresh.default and args[0].ndim
        if is_upload or function in SYNCHRONIZING_OPS:
            raise RuntimeError(f"{function} is not permitted while capturing\nSecond line")
        if function.namespace == "profiler":
            return function(*args, **kwargs)
        parameters = function._schema.arguments
        arguments = dict(zip((p.name for p in parameters), args, strict=False)) | kwargs
        for parameter in parameters:
            if parameter.alias_info and parameter.alias_info.is_write:
                mutated = tree_leaves(arguments.get(parameter.name, []))
                self.backups += [(tensor.data, tensor.clone()) for tensor in mutated]
        result = function(*args, **kwargs)
        if not function.is_view and torch.Tag.inplace_view not in function.tags:
            # Store aliases, which autograd and Python can neither free nor reshape.
            aliases = tree_map_only(torch.Tensor, lambda x: x.data, (args, kwargs, result))
            self.operations.append((function, *aliases))
        return result

    def roll_back(self):
        for tensor, backup in reversed(self.backups):
            tensor.copy_(backup)

    def replay(self):
        for function, args, kwargs, static_result in self.operations:
            result = function(*args, **kwargs)
            for static, value in zip(tree_leaves(static_result), tree_leaves(result), strict=True):
                if isinstance(static, torch.Tensor):
                    static.copy_(value)


class FakeGraphBackend:
    def warm_up(self, closure):
        closure()

    def capture(self, closure):
        graph = FakeGraph()
        try:
            with graph:
                closure()
        finally:
            graph.roll_back()
        return graph.replay

    def reset(self):
        pass


@pytest.fixture(autouse=True)
def _fake_cpu_graphs(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    monkeypatch.setattr(logging.getLogger("basicsr"), "propagate", True)  # BasicSR disables it.
    monkeypatch.setattr(
        "lfsr_plugin.training.trainer.create_graph_backend",
        lambda device: cuda_graphs.create_graph_backend(device) or FakeGraphBackend(),
    )


def make_trainer_pair(network_options, device="cpu", **options):
    """Return two equal trainers: one that captures graphs, and an eager one."""
    network = build_random_network(network_options)
    network.capturable = True
    return [
        make_trainer(copy.deepcopy(network), device, cuda_graph=flag, **TRAIN_OPTIONS | options)
        for flag in (True, False)
    ]


def run_steps(trainers, steps, get_grid=lambda step: (3, 3), nan_steps=()):
    for step in steps:
        for trainer in trainers:
            lq, gt = make_batch(2, step, get_grid(step), trainer.network.channels)
            torch.manual_seed(step)
            trainer.update_learning_rate(step)
            trainer.step(lq, gt * torch.nan if step in nan_steps else gt)


def assert_same_state(captured, eager):
    tolerance = 0 if captured.device.type == "cpu" else 2e-3
    actual, expected = get_trainer_state(captured), get_trainer_state(eager)
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)
    assert captured.pop_log() == pytest.approx(eager.pop_log(), abs=tolerance)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("network", "options", "graph_count"),
    [
        (SAMSSR_OPTIONS, {"optim_g": MUON, "clip_grad_norm": 0.01}, 2),
        (INTERNET_OPTIONS, {"precision": "fp16", "accumulate": 2}, 2),
        (EPI_RESNET_OPTIONS, {"precision": "bf16", "losses": LOSSES}, 2),
        (CAPTURE_NET_OPTIONS, {"pixel_opt": {"type": "LumaChromaLoss"}}, 2),
        (SHEAR_ATTENTION_OPTIONS, {}, 2),
        (PER_VIEW_OPTIONS, {}, 2),
        (DISTGSSR_OPTIONS, {}, 2),
        (EPIT_OPTIONS, {}, 2),
        (LFT_OPTIONS, {}, 2),
        (EPI_RESNET_OPTIONS, {"optim_g": {"type": "SGD", "lr": 0.1, "momentum": 0.9}}, 1),
        (EPI_RESNET_OPTIONS, {"scheduler": {"type": "OneCycleLR", "max_lr": 1e-3}}, 1),
    ],
)
def test_replay_uses_current_batch_and_learning_rate(device, network, options, graph_count):
    captured, eager = make_trainer_pair(network, device, **options)
    run_steps((captured, eager), range(1, 6))
    assert_same_state(captured, eager)
    run_steps((captured, eager), range(6, 9), nan_steps=[7])
    assert_same_state(captured, eager)
    assert (captured.graph_cache.graph_count, eager.graph_cache.graph_count) == (graph_count, 0)


@pytest.mark.parametrize("device", DEVICES)
def test_each_batch_shape_has_its_own_graph(device):
    captured, eager = make_trainer_pair(EPI_RESNET_OPTIONS, device, total_iter=20)
    run_steps((captured, eager), range(1, 12), get_grid=lambda step: (3, 3) if step % 2 else (1, 2))
    assert_same_state(captured, eager)
    assert captured.graph_cache.graph_count == 3


def test_all_reduce_runs_outside_graphs_at_every_step(monkeypatch):
    calls = []
    monkeypatch.setattr(
        distributed, "all_reduce_mean_", lambda x: calls.append(x) or x.mul_(1 + len(calls) % 2)
    )
    captured, eager = make_trainer_pair(EPI_RESNET_OPTIONS, optim_g=MUON)
    for trainer in (captured, eager):
        run_steps([trainer], range(1, 9))
    assert len(calls) == 16
    assert captured.graph_cache.graph_count == 2
    actual, expected = get_trainer_state(captured), get_trainer_state(eager)
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("failing_phase", ["forward", "update"])
def test_failed_capture_warns_once_and_matches_eager(device, failing_phase, caplog):
    captured, eager = make_trainer_pair(EPI_RESNET_OPTIONS, device, optim_g=MUON, precision="fp16")

    def read_on_host(*hook_arguments):
        float(captured.gradients.flat.sum())

    if failing_phase == "forward":
        captured.network.head.register_forward_pre_hook(read_on_host)
    else:  # Adam steps after Muon, so the capture fails halfway through the update.
        captured.optimizers[1].register_step_pre_hook(read_on_host)
    for step in range(1, 8):
        # A failed capture must leave the RNG usable, and in the state that an eager step does.
        run_steps([captured], [step])
        actual_sample = torch.rand(4, device=device)
        run_steps([eager], [step])
        assert torch.equal(actual_sample, torch.rand(4, device=device))
    assert_same_state(captured, eager)
    (message,) = caplog.messages
    assert "runs eagerly" in message and "\n" not in message
    assert captured.graph_cache.graph_count == 0


@pytest.mark.parametrize("uncapturable", ["network", "loss", "checkpointing"])
def test_uncapturable_component_disables_graphs(uncapturable):
    network = build_random_network(EPI_RESNET_OPTIONS)
    network.capturable = uncapturable != "network"
    loss = {"type": "WeightedTVLoss" if uncapturable == "loss" else "L1Loss"}
    trainer = make_trainer(network, pixel_opt=loss, checkpointing=uncapturable == "checkpointing")
    run_steps([trainer], range(1, WARMUP_CALL_COUNT + 2))
    assert trainer.graph_cache.graph_count == 0


@pytest.mark.parametrize("device", DEVICES)
def test_captured_run_validates_and_resumes(tmp_path, stores, monkeypatch, device):
    monkeypatch.setattr(EPIResNet, "capturable", True)
    replays, replay = [], FakeGraph.replay
    monkeypatch.setattr(FakeGraph, "replay", lambda graph: replays.append(replay(graph)))
    eager_file, captured_file = (
        write_train_options(tmp_path / name, stores, network_g=EPI_RESNET_OPTIONS) for name in "ab"
    )
    overrides = [f"num_gpu={int(device == 'cuda')}", "val:val_freq=6"]
    eager_directory = run_pipeline("train", eager_file, *overrides, "train:cuda_graph=false")
    run_pipeline("train", captured_file, *overrides, "train:total_iter=6")
    resumed_directory = run_pipeline("train", captured_file, *overrides, flags=["--auto_resume"])
    assert not any("eagerly" in log.read_text() for log in resumed_directory.glob("*.log"))
    actual, expected = map(load_saved_checkpoint, (resumed_directory, eager_directory))
    if device == "cpu":
        assert len(replays) == 12
        assert_same_weights(actual, expected)
    torch.testing.assert_close(actual["params"], expected["params"], atol=2e-3, rtol=0)


@pytest.mark.parametrize("network", [SAMSSR_OPTIONS, INTERNET_OPTIONS, SHEAR_ATTENTION_OPTIONS])
def test_step_makes_no_host_transfer(monkeypatch, network):
    """Meta tensors have no values to read, and cannot be combined with CPU tensors."""
    adam_module = sys.modules["torch.optim.adam"]
    monkeypatch.setattr(adam_module, "_device_dtype_check_for_fused", lambda param: None)
    monkeypatch.setattr(torch, "_fused_adam_", kernel := Mock())  # It has no meta kernel.
    options = {"optim_g": MUON, "clip_grad_norm": 1, "losses": LOSSES, "cuda_graph": False}
    trainer = make_trainer(network, "meta", **TRAIN_OPTIONS, **options)
    trainer.update_learning_rate(1)
    trainer.step(*make_batch(1), seeds=[0])
    assert all(tensor.is_meta for tensor in tree_leaves(get_trainer_state(trainer)))
    assert kernel.call_args.kwargs["lr"].is_meta and kernel.call_args.kwargs["found_inf"].is_meta


@pytest.mark.parametrize("fails", [False, True])
def test_capture_restores_sync_debug_mode_and_rng_state(monkeypatch, fails):
    cuda = MagicMock()
    cuda.get_sync_debug_mode.return_value = 0
    monkeypatch.setattr(cuda_graphs, "torch", Mock(cuda=cuda))
    backend = cuda_graphs.CudaGraphBackend(torch.device("cuda:1"))
    closure = Mock(side_effect=RuntimeError if fails else None)
    with pytest.raises(RuntimeError) if fails else nullcontext():
        replay = backend.capture(closure)
        for _ in range(6):
            replay()
    assert closure.call_count == 1
    assert cuda.CUDAGraph().replay.call_count == (0 if fails else 6)
    assert cuda.current_stream().record_event().synchronize.call_count == (0 if fails else 2)
    generator = cuda.default_generators[1]
    restored_states = [call.args[0] for call in generator.graphsafe_set_state.call_args_list]
    assert restored_states == ([generator.clone_state()] if fails else [])
    assert [call.args[0] for call in cuda.set_sync_debug_mode.call_args_list] == ["error", 0]


@requires_gpu
@pytest.mark.parametrize("mode", [True, "reduce-overhead"])
def test_compiled_blocks_are_captured(mode):
    adam = {"type": "Adam", "lr": 1e-3, "eps": 1e-3}  # A small eps amplifies rounding differences.
    captured, eager = make_trainer_pair(EPI_RESNET_OPTIONS | {"num_block": 2}, "cuda", optim_g=adam)
    captured = make_trainer(captured.network, "cuda", compile=mode, optim_g=adam, **TRAIN_OPTIONS)
    run_steps((captured, eager), range(1, 8))
    assert_same_state(captured, eager)
    assert captured.graph_cache.graph_count == 2
