"""The model class that BasicSR's training and test pipelines drive."""

import math
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch
from basicsr.models.base_model import BaseModel
from basicsr.utils import get_root_logger
from basicsr.utils.registry import MODEL_REGISTRY
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader

from lfsr_plugin.checkpoints.checkpoint import Checkpoint, make_checkpoint_content, save_checkpoint
from lfsr_plugin.data.base import LFDataset, make_training_pairs
from lfsr_plugin.errors import LFError
from lfsr_plugin.evaluation.scoring import describe_memory_budget, describe_protocol
from lfsr_plugin.inference.predictor import Predictor
from lfsr_plugin.integration.val_metrics import describe_metrics
from lfsr_plugin.integration.validation import log_scores, score_shard
from lfsr_plugin.metrics.aggregation import (
    SceneScores,
    compute_overall_means,
    summarize_scores,
    write_json,
)
from lfsr_plugin.training import distributed
from lfsr_plugin.training.extra_components import ExtraComponents
from lfsr_plugin.training.lr_scheduler import LRSchedule
from lfsr_plugin.training.network_builder import build_extra_network, build_network_from_options
from lfsr_plugin.training.objective import NetworkOutput, build_loss
from lfsr_plugin.training.optimizers import build_torch_optimizer
from lfsr_plugin.training.options import TrainOptions, ValOptions
from lfsr_plugin.training.signals import StopSignalHandler
from lfsr_plugin.training.time_limit import TimeLimit
from lfsr_plugin.training.trainer import StepExtension, Trainer
from lfsr_plugin.utils.filesystem import sanitize_file_name
from lfsr_plugin.weights import CATALOG

_RECIPE_KEYS = ("scale", "manual_seed", "world_size", "datasets", "network_g", "train")
_STEP_HOOKS = ("compute_losses", "optimize_extra_networks")
_NCCL_POLL_INTERVAL = 8  # Steps between polls for a stop signal, each of which waits for the GPU.


@MODEL_REGISTRY.register()
class LFSRModel(BaseModel):  # type: ignore[misc]
    """Light-field super-resolution, with per-view luma scores and bit-exact resuming.

    A subclass declares `option_keys`, and overrides `init_training_settings`, `compute_losses` and
    `optimize_extra_networks`. The modules and optimizers that it assigns to attributes during
    construction are shared between ranks, scheduled, saved and resumed.

    Args:
        opt: The run's options. Edits before `super().__init__` apply to the whole run.

    Attributes:
        net_g: The network, on `device`.
        scores: The latest mean scores of each validation set, with their iteration as `iter`.
    """

    option_keys: ClassVar[Sequence[str]] = ()
    """Additional option keys, such as "network_d" or "train:gan_opt". They are inherited."""

    def __init__(self, opt: dict[str, Any]) -> None:
        super().__init__(opt)
        if "device" not in opt:
            raise LFError(
                "LFSRModel must replace `basicsr.utils.options.parse_options`, which this "
                "launcher does not call; use `lfsr train` and `lfsr test`"
            )
        self.device = torch.device(opt["device"])
        self.net_g = build_network_from_options(opt).to(self.device)
        self.print_network(self.net_g)
        self.val_options = ValOptions.parse_known(opt.get("val") or {}, "val:")
        self.stop_handler = StopSignalHandler()
        self.iteration = self.sample_count = 0
        self.scores: dict[str, Any] = {}
        if self.is_train:
            self.init_training_settings()

    def init_training_settings(self) -> None:
        """Override this to build extra networks, losses and optimizers. Tests do not call it."""

    def compute_losses(self, lq: Tensor, output: NetworkOutput, gt: Tensor) -> dict[str, Tensor]:
        """Return the scalar losses of `net_g` by log name. Their sum is minimized.

        Args:
            lq: The input of one batch, (B, C, U, V, H, W).
            output: What `net_g` returned for `lq`, in float32.
            gt: The ground truth.
        """
        return self.trainer.objective(output, gt)

    def optimize_extra_networks(self, lq: Tensor, sr: Tensor, gt: Tensor) -> dict[str, Tensor]:
        """Override this to step extra optimizers. It is called after each update of `net_g`.

        Args:
            lq: The input of the step, (B, C, U, V, H, W), including all accumulated batches.
            sr: The detached output of `net_g` for `lq`, from before the update.
            gt: The ground truth.

        Returns:
            Scalars to log, by name.
        """
        return {}

    def build_network(self, name: str) -> nn.Module:
        """Build `network_<name>` on the device, with `path:pretrain_network_<name>` if set."""
        return build_extra_network(self.opt, name).to(self.device)

    def build_loss(self, key: str) -> nn.Module:
        """Build the loss under `train:<key>` on the device."""
        return build_loss(self._get_train_entry(key), f"train:{key}:").to(self.device)

    def build_optimizer(self, key: str, parameters: Iterable[Tensor]) -> Optimizer:
        """Build the optimizer under `train:<key>` for `parameters`."""
        return build_torch_optimizer(self._get_train_entry(key), f"train:{key}:", parameters)

    def _get_train_entry(self, key: str) -> Mapping[str, Any]:
        if (entry := self.opt["train"].get(key)) is None:
            raise LFError(f"option train:{key} is missing")
        if not isinstance(entry, Mapping):
            raise LFError(f"option train:{key} must be a mapping with a type, got {entry!r}")
        return entry

    def model_to_device(self, net: nn.Module) -> nn.Module:
        """Move `net` to the device. Gradients are averaged without `DistributedDataParallel`."""
        return net.to(self.device)

    def setup_schedulers(self) -> None:
        """Do nothing, since `train:scheduler` applies to every optimizer."""

    def prepare_training(self, dataset: LFDataset) -> None:
        """Create the trainer. The pipeline calls this after the constructor of a subclass."""
        assert dataset.input_grid
        self.net_g.set_training_grid(dataset.input_grid)
        options = TrainOptions.parse_known(self.opt["train"], "train:")
        self.extras = ExtraComponents(vars(self), self.net_g, options)
        self.extras.modules.to(self.device)
        for module in (self.net_g, self.extras.modules):
            distributed.broadcast_tensors([*module.parameters(), *module.buffers()])
        extension = None
        if any(getattr(type(self), name) is not getattr(LFSRModel, name) for name in _STEP_HOOKS):
            extension = StepExtension(
                self.compute_losses, self.optimize_extra_networks, self.extras
            )
        self.trainer = Trainer(self.net_g, options, dataset.options, extension)
        self.optimizers = [*self.trainer.optimizers, *self.extras.optimizers.values()]
        distributed.broadcast_tensors(self.trainer.objective.get_trainable_parameters().values())
        self.best_psnr = -math.inf
        if not options.total_iter:
            train = self.opt["train"]
            deadline = self.opt["start_time"] + 60 * train["time_limit"]
            self.time_limit = TimeLimit(deadline, train["scheduler"].get("hold", 0))

    def update_learning_rate(self, current_iter: int, warmup_iter: int = -1) -> None:
        """Apply the schedule, which already includes `train:warmup_iter`."""
        self.trainer.update_learning_rate(current_iter)
        self.extras.update_learning_rate(current_iter)

    def get_current_learning_rate(self) -> list[float]:
        """Return the first optimizer's learning rate."""
        return [self.trainer.learning_rate]

    def feed_data(self, data: Mapping[str, Any]) -> None:
        """Move a collated batch to the device and degrade it, for the next step."""
        self.lq, self.gt = make_training_pairs(data, self.trainer.dataset_options, self.device)
        self.seeds = data["seed"].tolist()

    def optimize_parameters(self, current_iter: int) -> None:
        """Run one step, then save and exit if a stop signal has arrived."""
        self.trainer.step(self.lq, self.gt, self.seeds)
        self.iteration = current_iter
        self.sample_count += len(self.lq) * self.opt["world_size"]
        if not distributed.is_nccl() or current_iter % _NCCL_POLL_INTERVAL == 0:
            if not self.opt["train"]["total_iter"]:
                self._resolve_total_iter()
            self._exit_if_signaled()

    def _resolve_total_iter(self) -> None:
        """Once rank 0 has measured the step rate, start the decay on all ranks.

        The options then describe the run exactly, so the checkpoint's recipe reproduces it.
        """
        estimate = self.time_limit.estimate_total_iter(self.iteration)
        if not (total_iter := distributed.all_gather_objects(estimate)[0]):
            return
        train = self.opt["train"]
        train["total_iter"] = total_iter
        hold = max(train["scheduler"].get("hold", 0), self.iteration / total_iter)
        train["scheduler"]["hold"] = hold
        options = TrainOptions.parse_known(train, "train:")
        self.trainer.lr_schedule = LRSchedule(self.trainer.optimizers, options)
        self.extras.build_schedules(options)
        get_root_logger().info(f"train:time_limit sets total_iter={total_iter}, hold={hold:.3f}.")

    def get_current_log(self) -> dict[str, float]:
        """Return the mean losses since the last call."""
        return self.trainer.pop_log()

    def _exit_if_signaled(self) -> None:
        if signal_number := distributed.all_reduce_max(self.stop_handler.signal_number):
            self.save(0, self.iteration)
            get_root_logger().info(f"Saved iteration {self.iteration}; resume with --auto_resume.")
            distributed.barrier()  # torchrun kills the saving rank if another rank exits first.
            raise distributed.CollectiveExit(128 + signal_number)

    def _make_checkpoint(self) -> dict[str, Any]:
        params = [*self.net_g.parameters(), *self.trainer.get_eval_network().parameters()]
        if not torch.stack([param.isfinite().all() for param in params]).all():
            raise LFError(f"cannot save iteration {self.iteration}: the weights contain NaN or Inf")
        extra_keys = [key for key in self.opt if key.startswith("network_")]
        recipe = {key: self.opt.get(key) for key in (*_RECIPE_KEYS, *extra_keys)}
        scores = {name: s for name, s in self.scores.items() if s["iter"] == self.iteration}
        return make_checkpoint_content(
            self.net_g, self.trainer.ema, iter=self.iteration, recipe=recipe, scores=scores
        )

    def _get_checkpoint_path(self, label: object, network_name: str = "net_g") -> Path:
        return Path(self.opt["path"]["models"], f"{network_name}_{label}.pth")

    def get_training_state(self) -> dict[str, Any]:
        """Return a training state without the checkpoint's keys, for `resume_training`."""
        progress = {"epoch": 0, "iter": self.iteration, "samples": self.sample_count}
        return progress | self.trainer.state_dict() | {"extras": self.extras.state_dict()}

    def save(self, epoch: int, current_iter: int) -> None:
        """Save a checkpoint, as "latest" if `current_iter` is -1, and a training state.

        The state contains the checkpoint's keys too, so resuming needs only one file.
        """
        distributed.broadcast_tensors([*self.net_g.buffers(), *self.extras.modules.buffers()])
        if self.opt["rank"] == 0:
            content = self._make_checkpoint()
            label = "latest" if current_iter == -1 else current_iter
            save_checkpoint(self._get_checkpoint_path(label), content)
            for name, network in self.extras.get_trained_networks().items():
                params = {key: tensor.cpu() for key, tensor in network.state_dict().items()}
                extra_content = {"params": params, "lfsr": {"iter": self.iteration}}
                save_checkpoint(self._get_checkpoint_path(label, name), extra_content)
            state_path = Path(self.opt["path"]["training_states"], f"{self.iteration}.state")
            save_checkpoint(state_path, content | self.get_training_state())

    def load_optimization_state(self, resume_state: Mapping[str, Any]) -> None:
        """Restore the optimizers and extra modules, or raise `LFError` if they do not match."""
        self.trainer.load_state_dict(resume_state)
        self.extras.load_state_dict(resume_state.get("extras", {"modules": {}, "optimizers": {}}))

    def resume_training(self, resume_state: Mapping[str, Any]) -> None:
        """Restore a training state. The network's weights were loaded when it was built."""
        self.load_optimization_state(resume_state)
        self.iteration, self.sample_count = resume_state["iter"], resume_state["samples"]
        # The best checkpoint stores the best score, because it may be newer than the state.
        if (best_path := self._get_checkpoint_path("best")).exists():
            self.best_psnr = Checkpoint.read(best_path).metadata["best_psnr"]

    def validation(
        self,
        dataloader: DataLoader[Any],
        current_iter: int | str,
        tb_logger: Any,
        save_img: bool = False,
    ) -> None:
        """Score `dataloader.dataset` across all ranks, log the scores and write them as JSON.

        Args:
            dataloader: A loader of an `LFDataset`. It is not iterated.
            current_iter: The iteration in training, or the run's name in testing.
            tb_logger: A TensorBoard writer, or None.
            save_img: Whether to save the upscaled views under `path:visualization`.
        """
        dataset = dataloader.dataset
        assert isinstance(dataset, LFDataset)
        name = dataset.opt["name"]
        if self.scores.get(name, {}).get("iter") == current_iter:
            return  # BasicSR validates again when training ends.
        distributed.broadcast_tensors(self.net_g.buffers())
        distributed.barrier()  # Wait until rank 0 has created the output directories.
        network = self.net_g
        if self.is_train:
            network = self.trainer.get_eval_network()
            self.trainer.graph_cache.clear()  # Full-size scenes need the graphs' memory.
        label = sanitize_file_name(f"{name}_{current_iter}" if self.is_train else name)
        image_directory = Path(self.opt["path"]["visualization"], label) if save_img else None
        shard: dict[int, SceneScores] = {}
        with self.stop_handler.allow_interruption():
            if not self.stop_handler.signal_number:
                predictor = Predictor(network, self.val_options)
                shard = score_shard(
                    predictor, dataset, self.val_options, image_directory, tb_logger, current_iter
                )
        if self.is_train:
            self._exit_if_signaled()
        scores_by_index = ChainMap(*distributed.all_gather_objects(shard))
        if not (scenes := [scores_by_index[index] for index in sorted(scores_by_index)]):
            get_root_logger().info(
                f"{name} has no ground truth, so it has no scores; add NIQE to val:metrics."
            )
            return
        self.scores[name] = compute_overall_means(scenes) | {"iter": current_iter}
        if self.opt["rank"] == 0:
            log_scores(name, scenes, tb_logger, current_iter, per_scene=not self.is_train)
            self._write_scores(label, dataset, scenes, current_iter)
            if self.is_train and name == next(
                (n for n, s in self.scores.items() if "psnr" in s), None
            ):
                self._save_if_best(self.scores[name]["psnr"])

    def _write_scores(
        self, label: str, dataset: LFDataset, scenes: list[SceneScores], current_iter: int | str
    ) -> None:
        protocol = describe_protocol(dataset, self.val_options)
        protocol |= describe_memory_budget(self.val_options, self.device)
        protocol |= describe_metrics(self.val_options)
        metadata: dict[str, Any] = {"protocol": protocol, "data": dataset.describe()}
        if self.is_train:
            metadata["iter"] = current_iter
        else:
            weights = self.opt["path"].get("pretrain_network_g")
            metadata |= {"network": self.net_g.options, "weights": weights}
            if weights:
                origin = " (bundled)" if weights in CATALOG else ""
                get_root_logger().info(f"Evaluated weights: {weights}{origin}")
        path = Path(self.opt["path"]["log"], "scores", f"{label}.json")
        write_json(path, metadata | summarize_scores(scenes))

    def _save_if_best(self, psnr: float) -> None:
        if psnr > self.best_psnr:
            self.best_psnr, content = psnr, self._make_checkpoint()
            content["lfsr"]["best_psnr"] = psnr
            save_checkpoint(self._get_checkpoint_path("best"), content)
            get_root_logger().info(f"New best PSNR: {psnr:.3f} dB, saved as net_g_best.pth.")
