"""The training step and all the state that it updates."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from lfsr_plugin.archs import LFNetwork
from lfsr_plugin.data.options import DatasetOptions
from lfsr_plugin.errors import LFError
from lfsr_plugin.training import distributed
from lfsr_plugin.training.compilation import CompiledNetwork
from lfsr_plugin.training.cuda_graphs import GraphCache, create_graph_backend
from lfsr_plugin.training.extra_components import ExtraComponents
from lfsr_plugin.training.feature_cache import FeatureCache
from lfsr_plugin.training.gradients import GradientBuffer
from lfsr_plugin.training.lr_scheduler import LRSchedule
from lfsr_plugin.training.objective import NetworkOutput, Objective, list_outputs
from lfsr_plugin.training.optimizers import OptimizerGroup, build_optimizers
from lfsr_plugin.training.options import TrainOptions
from lfsr_plugin.utils.device import autocast, resolve_precision
from lfsr_plugin.utils.torch_private import foreach_add_, foreach_mul_, foreach_sub, is_batch_norm

_MAX_CONSECUTIVE_NON_FINITE_STEPS = 50  # Loss scaling may skip the first dozen steps.
_MAX_CPU_BATCH_PIXELS = 2 * 25 * 32 * 32  # Larger micro-batches of input are no faster on a CPU.


def _get_persistent_buffers(module: nn.Module) -> list[Tensor]:
    persistent_ids = set(map(id, module.state_dict(keep_vars=True).values()))
    return [buffer for buffer in module.buffers() if id(buffer) in persistent_ids]


def _to_scalars(values: Mapping[str, Any], method_name: str) -> dict[str, Tensor]:
    """Validate the dictionary that a user's method returned."""
    if not isinstance(values, Mapping):
        raise LFError(f"{method_name} must return a dict of scalars, got {type(values).__name__}")
    tensors = {name: torch.as_tensor(value) for name, value in values.items()}
    for name, tensor in tensors.items():
        if tensor.numel() != 1:
            shape = tuple(tensor.shape)
            raise LFError(f"{method_name} must return scalars, but {name} has shape {shape}")
    return {name: tensor.reshape(()) for name, tensor in tensors.items()}


def _pop_sums(scalars: Mapping[str, Tensor]) -> dict[str, float]:
    """Sum each scalar over the ranks that have it, and reset it to zero."""
    sums: dict[str, float] = defaultdict(float)
    for values in distributed.all_gather_objects({k: float(v) for k, v in scalars.items()}):
        for name, value in values.items():
            sums[name] += value
    for scalar in scalars.values():
        scalar.zero_()
    return sums


@dataclass
class StepExtension:
    """A model's additions to the step; see the `LFSRModel` methods of the same names.

    They run arbitrary Python, so the step is neither captured nor split into CPU micro-batches.
    """

    compute_losses: Callable[[Tensor, NetworkOutput, Tensor], Mapping[str, Any]]
    optimize_extra_networks: Callable[[Tensor, Tensor, Tensor], Mapping[str, Any] | None]
    components: ExtraComponents


class Trainer:
    """Trains a network one step at a time.

    A step is `_compute_gradients`, an all-reduce, and `_update_parameters`. Both methods may be
    captured as CUDA graphs, so they only update long-lived tensors in place, and never read a
    tensor's value on the host.

    Args:
        network: The network, already on its device.
        options: The `train:` section.
        dataset_options: The training dataset's options, which configure the feature cache.
        extension: Replaces the losses, and updates further networks after each step.
    """

    def __init__(
        self,
        network: LFNetwork,
        options: TrainOptions,
        dataset_options: DatasetOptions,
        extension: StepExtension | None = None,
    ) -> None:
        self.network, self.options, self.dataset_options = network.train(), options, dataset_options
        self.device, self.extension = network.device, extension
        self.precision = resolve_precision(options.precision, self.device)
        self.ema = None
        if options.ema_decay:
            self.ema = copy.deepcopy(network).requires_grad_(False).eval()
        network.checkpointing = options.checkpointing
        self.objective = Objective(options).to(self.device)
        if not (self.objective.terms or extension):
            raise LFError("option train:pixel_opt is missing, and train:losses is empty")

        loss_params = list(self.objective.get_trainable_parameters().values())
        self.optimizers = build_optimizers(network, options, loss_params)
        self.lr_schedule = LRSchedule(self.optimizers, options)
        self.optimizer_group = OptimizerGroup(self.optimizers, self.device)
        self.learning_rate = float(self.optimizers[0].defaults["lr"])
        params = [param for param in network.parameters() if param.requires_grad] + loss_params
        self.gradients = GradientBuffer(params, use_loss_scaling=self.precision == "fp16")
        self.feature_cache = None
        if network.first_stage_name:
            cache_size = 2 * dataset_options.reuse_pool if dataset_options.reuse > 1 else 1
            self.feature_cache = FeatureCache(network, cache_size)

        # Checkpointing reads the RNG state on the host.
        capturable = network.capturable and self.objective.capturable and not options.checkpointing
        use_graphs = capturable and options.cuda_graph and not extension
        backend = create_graph_backend(self.device) if use_graphs else None
        self.graph_cache = GraphCache(backend)
        self._can_capture_update = (
            self.optimizer_group.capturable and not self.lr_schedule.cycles_momentum
        )
        if backend and self._can_capture_update:
            self.optimizer_group.enable_capture()
        self.compiled = CompiledNetwork(network, options.compile, is_captured=backend is not None)

        # A batch is split only if the micro-batch gradients are known to average to its gradient.
        has_batch_norm = any(map(is_batch_norm, network.modules()))
        is_mean = self.objective.has_mean_reduction and not (has_batch_norm or extension)
        self._can_split_batch = self.device.type == "cpu" and is_mean
        buffers = _get_persistent_buffers(network) + _get_persistent_buffers(self.objective)
        buffers += _get_persistent_buffers(extension.components.modules) if extension else []
        self._buffer_backups = [(buffer, buffer.clone()) for buffer in buffers]
        self._losses: dict[str, Tensor] = defaultdict(lambda: self.gradients.flat.new_zeros(()))
        self._log_sums, self._log_counts = self._losses.copy(), self._losses.copy()
        self._is_finite = self.gradients.flat.new_ones((), dtype=torch.bool)
        self._detached_outputs: list[Tensor] = []
        self._steps_since_log = self._consecutive_non_finite_steps = 0

    def update_learning_rate(self, step: int) -> None:
        """Apply the schedule at `step`, which counts from 1."""
        hyperparameters = self.lr_schedule.advance_to(step)
        self.optimizer_group.set_hyperparameters(hyperparameters)
        self.learning_rate = hyperparameters[0]["lr"]

    def step(self, lq: Tensor, gt: Tensor, seeds: Sequence[int] | None = None) -> None:
        """Run one optimization step.

        Args:
            lq: The inputs, (B, C, U, V, H, W).
            gt: The ground truth, (B, C, U', V', H * scale, W * scale).
            seeds: The seed of each sample, under which a frozen backbone's outputs are cached.
        """
        batch = [tensor.to(self.device, non_blocking=True) for tensor in (lq, gt)]
        if self.feature_cache:
            augment = self.dataset_options.use_hflip and self.dataset_options.use_rot
            batch = self.feature_cache.make_batch(batch[0], batch[1], seeds, augment)
        if self.extension:
            self.extension.components.zero_grad()
            self._losses.clear()  # The names may vary between steps.
        self.graph_cache.run(self._compute_gradients, *batch)
        self.gradients.all_reduce()
        if self.extension and self.gradients.use_loss_scaling:
            self.extension.components.unscale_gradients(self.gradients.loss_scale)
        if self._can_capture_update:
            self.graph_cache.run(self._update_parameters)
        else:
            self._update_parameters()
        self._steps_since_log += 1
        if self.extension:
            sr, self._detached_outputs = torch.cat(self._detached_outputs), []
            if self._is_finite:
                log = self.extension.optimize_extra_networks(batch[-2], sr, batch[-1])
                for name, value in _to_scalars(log or {}, "optimize_extra_networks").items():
                    self._add_to_log(name, value.detach().to(self.device), self._is_finite)

    def _add_to_log(self, name: str, value: Tensor, is_finite: Tensor) -> None:
        self._log_sums[name].add_(torch.where(is_finite, value, 0))
        self._log_counts[name].add_(is_finite)

    def _count_micro_batches(self, gt: Tensor) -> int:
        """Return the number of equal micro-batches, of which one at a time is in memory."""
        size = len(gt) // self.options.accumulate
        if self._can_split_batch:
            max_size = max(1, _MAX_CPU_BATCH_PIXELS * self.network.upscale**2 // gt[0, 0].numel())
            size = max(divisor for divisor in range(1, max_size + 1) if size % divisor == 0)
        return len(gt) // size

    def _compute_gradients(self, *batch: Tensor) -> None:
        """Run forward and backward on `batch`: any cached features, `lq` and `gt`."""
        self.gradients.zero_grad()
        for loss in self._losses.values():
            loss.zero_()
        for buffer, backup in self._buffer_backups:
            backup.copy_(buffer)
        chunk_count = self._count_micro_batches(batch[-1])
        with self.compiled.use_compiled_blocks():
            for *features, lq, gt in zip(*(x.chunk(chunk_count) for x in batch), strict=True):
                with autocast(self.device, self.precision):
                    output = self.compiled.forward(*(features or [lq]))
                losses = self._compute_losses(lq, output, gt)
                self.gradients.backward(torch.stack(list(losses.values())).sum() / chunk_count)
                for name, loss in losses.items():
                    self._losses[name].add_(loss.detach() / chunk_count)

    def _compute_losses(self, lq: Tensor, output: NetworkOutput, gt: Tensor) -> dict[str, Tensor]:
        outputs = [tensor.float() for tensor in list_outputs(output)]
        if not self.extension:
            return self.objective(outputs, gt)
        self._detached_outputs.append(outputs[-1].detach())
        output = outputs[0] if isinstance(output, Tensor) else outputs
        losses = _to_scalars(self.extension.compute_losses(lq, output, gt), "compute_losses")
        if not any(loss.requires_grad for loss in losses.values()):
            raise LFError(f"compute_losses must return a loss with a gradient, got {list(losses)}")
        return {name: loss.to(gt) for name, loss in losses.items()}

    @torch.no_grad()
    def _update_parameters(self) -> None:
        """Apply the gradient. A non-finite one changes no parameter, momentum, EMA or buffer."""
        is_finite = self.gradients.unscale_and_clip(self.options.clip_grad_norm)
        self.optimizer_group.step(is_finite)
        for buffer, backup in self._buffer_backups:
            buffer.copy_(torch.where(is_finite, buffer, backup))
        if self.ema:
            ema_params: list[Tensor] = list(self.ema.parameters())
            deltas = foreach_sub(list(self.network.parameters()), ema_params)
            foreach_mul_(deltas, is_finite * (1 - self.options.ema_decay))
            foreach_add_(ema_params, deltas)
        for name, loss in self._losses.items():
            self._add_to_log(name, loss, is_finite)
        self._log_counts["finite_steps"].add_(is_finite)
        self._is_finite.copy_(is_finite)

    def pop_log(self) -> dict[str, float]:
        """Return the mean losses since the last call, and `non_finite_steps` if there were any.

        This synchronizes with the device and with the other ranks.
        """
        finite_count = round(float(self._log_counts["finite_steps"]))  # It is equal on all ranks.
        sums, counts = _pop_sums(self._log_sums), _pop_sums(self._log_counts)
        step_count, self._steps_since_log = self._steps_since_log, 0
        non_finite_count = 0 if finite_count else self._consecutive_non_finite_steps + step_count
        self._consecutive_non_finite_steps = non_finite_count
        if non_finite_count >= _MAX_CONSECUTIVE_NON_FINITE_STEPS:
            raise LFError(
                f"the loss has been NaN or infinite for {non_finite_count} steps; check the data, "
                "or lower train:optim_g:lr"
            )
        log = {name: sums[name] / counts[name] for name in sums if counts[name]}
        log = log or dict.fromkeys(sums, math.nan)
        if finite_count < step_count:
            log["non_finite_steps"] = step_count - finite_count
        return log

    def get_eval_network(self) -> LFNetwork:
        """Return the network to validate: the EMA with this rank's buffers, if there is one."""
        if not self.ema:
            return self.network
        for ema_buffer, buffer in zip(self.ema.buffers(), self.network.buffers(), strict=True):
            ema_buffer.copy_(buffer)
        return self.ema

    def state_dict(self) -> dict[str, Any]:
        """Return the state of the optimizers, the loss scale and the losses.

        The schedule is recomputed from the step number, so a resumed run may change `total_iter`.
        """
        return {
            "optimizers": self.optimizer_group.state_dict(),
            "scaler": self.gradients.state_dict(),
            "losses": self.objective.get_training_state(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Load a training state: the keys of `state_dict`, and a checkpoint's for the EMA."""
        self.graph_cache.clear()
        if "losses" in state:
            self.objective.load_training_state(state["losses"])
        self.optimizer_group.load_state_dict(state["optimizers"])
        self.gradients.load_state_dict(state["scaler"])
        if self.ema:
            self.ema.load_state_dict(state.get("params_ema", state["params"]))
