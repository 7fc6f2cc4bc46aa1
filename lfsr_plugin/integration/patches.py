"""Patches to BasicSR's pipelines, which keep their control flow but call these functions."""

import argparse
import logging
import logging.handlers
import random
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import basicsr
from basicsr.utils import MessageLogger, get_root_logger, set_random_seed
from basicsr.utils.dist_util import get_dist_info
from basicsr.utils.logger import initialized_logger
from torch.utils.data import DataLoader

import lfsr_plugin.integration.registry  # noqa: F401
from lfsr_plugin.archs import import_model_file
from lfsr_plugin.data.base import LFDataset
from lfsr_plugin.data.loader import ResumableBatchSampler, TrainingLoader
from lfsr_plugin.errors import LFError
from lfsr_plugin.integration.fallback_weights import apply_fallback_weights
from lfsr_plugin.integration.options import load_options
from lfsr_plugin.integration.preflight import get_model_classes, run_preflight_checks
from lfsr_plugin.integration.run_directory import RunDirectory, load_resume_state
from lfsr_plugin.integration.vgg_weights import patch_vgg_loader
from lfsr_plugin.integration.yaml_loader import read_option_file
from lfsr_plugin.training import distributed
from lfsr_plugin.utils.allocator import reserve_heap
from lfsr_plugin.utils.config import resolve_type
from lfsr_plugin.utils.rng import seed_global_rngs


def _reset_logger() -> None:
    """Close BasicSR's logger, which otherwise opens a log file only once per process."""
    initialized_logger.pop("basicsr", None)
    logger = logging.getLogger("basicsr")
    for handler in list(logger.handlers):
        logger.removeHandler(handler)
        handler.close()


@contextmanager
def _defer_log_records(records: list[logging.LogRecord]) -> Iterator[None]:
    """Append BasicSR's log records to `records`, because the run's log file is not open yet."""
    _reset_logger()
    logger, handler = logging.getLogger("basicsr"), logging.handlers.BufferingHandler(sys.maxsize)
    initialized_logger["basicsr"] = True  # Otherwise `get_root_logger` adds a console handler.
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        records += handler.buffer
        _reset_logger()


def _noop(*args: Any) -> None:
    """Replace a pipeline function whose work `RunDirectory` has already done."""


class PipelineContext:
    """The state of one training or test run, and the replacements for the pipeline's functions.

    The constructor validates the options and builds the model and the datasets. It writes no
    file.

    Args:
        args: The launcher's arguments.
        root: The parent directory of `experiments/`, `results/` and `tb_logger/`.
        is_train: Whether the run trains or tests.
        exit_stack: Owns the run's resources, such as the process group and the directory locks.
    """

    def __init__(
        self, args: argparse.Namespace, root: Path, is_train: bool, exit_stack: ExitStack
    ) -> None:
        start_time = time.monotonic()
        for path in args.model_file:
            import_model_file(path)
        self.args, self.exit_stack = args, exit_stack
        # Read the files now: they may be edited during the checks, or be archived with a directory.
        self.raw_options = read_option_file(args.opt, args.force_yml)
        model_paths = [Path(path).expanduser() for path in args.model_file]
        self.model_files = [(path.name, path.read_bytes()) for path in model_paths]
        # The class declares option keys, so an unknown class is reported before unknown keys.
        model_entry = {"type": self.raw_options.get("model_type", "LFSRModel")}
        model_class = resolve_type(get_model_classes(), model_entry, "model_")
        opt = load_options(args, root, is_train) | {"start_time": start_time}

        exit_stack.enter_context(distributed.init_distributed(args.launcher, opt))
        opt["rank"], opt["world_size"] = get_dist_info()
        self.resume_state = load_resume_state(opt) if is_train else None
        fallback_warning = apply_fallback_weights(opt, args.force_yml, root)
        if opt["manual_seed"] is None:
            opt["manual_seed"] = distributed.all_gather_objects(random.randint(1, 10000))[0]
        self.start_iter = self.resume_state["iter"] if self.resume_state else 0
        self.run_directory = RunDirectory(opt, root, self.start_iter)
        self.run_directory.validate()

        set_random_seed(opt["manual_seed"])
        self.log_records: list[logging.LogRecord] = []
        with _defer_log_records(self.log_records), patch_vgg_loader():
            if fallback_warning:
                get_root_logger().warning(fallback_warning)
            self.model = model_class(opt)
            self.datasets = run_preflight_checks(self.model, self.resume_state)
        self.opt = self.model.opt  # A subclass may have edited or replaced the options.
        self.val_loaders: list[DataLoader[Any]] = []

    def get_patches(self) -> dict[str, Any]:
        """Return the replacement for each of the pipeline's globals, by name."""
        patches = {
            "parse_options": lambda *args, **kwargs: (self.opt, self.args),
            "make_exp_dirs": _noop,
            "build_model": self._build_model,
        }
        if not self.opt["is_train"]:
            return patches | {"build_dataset": self._get_dataset}
        return patches | {
            "load_resume_state": lambda opt: self.resume_state,
            "mkdir_and_rename": _noop,
            "copy_opt_file": _noop,
            "init_tb_logger": self._create_tb_logger,
            "create_train_val_dataloader": self._create_loaders,
            "MessageLogger": self._create_message_logger,
        }

    def acquire_run_directory(self) -> None:
        """Lock and prepare the run directory on rank 0. If that fails, raise on all ranks."""
        distributed.barrier()  # Archive no directory until every rank has passed its checks.
        error_message = None
        if self.opt["rank"] == 0:
            try:
                self.exit_stack.enter_context(self.run_directory.lock_and_prepare())
                self.run_directory.save_inputs(self.raw_options, self.model_files)
            except (LFError, OSError) as error:
                error_message = str(error)
        if error_message := distributed.all_gather_objects(error_message)[0]:
            raise LFError(error_message)

    def _get_dataset(self, dataset_opt: dict[str, Any]) -> LFDataset:
        key = next(key for key, entry in self.opt["datasets"].items() if entry is dataset_opt)
        return self.datasets[key]

    def _create_tb_logger(self, log_dir: str) -> Any:
        if self.opt["rank"]:
            return None
        from torch.utils.tensorboard import SummaryWriter

        # Hide the events that an interrupted run logged after the resumed state.
        purge_step = self.start_iter + 1 if self.resume_state else None
        return self.exit_stack.enter_context(SummaryWriter(log_dir, purge_step=purge_step))

    def _create_loaders(self, opt: dict[str, Any], logger: logging.Logger) -> tuple[Any, ...]:
        dataset, total_iter = self.datasets["train"], opt["train"]["total_iter"] or sys.maxsize
        self.sampler = ResumableBatchSampler(
            dataset_size=len(dataset),
            seed=opt["manual_seed"],
            batch_size=dataset.options.batch_size_per_gpu * opt["train"]["accumulate"],
            step_count=total_iter - self.start_iter,
            start_sample=self.resume_state["samples"] if self.resume_state else 0,
            rank=opt["rank"],
            world_size=opt["world_size"],
            repeat_count=dataset.options.reuse,
            cache_size=dataset.options.reuse_pool,
        )
        loader = TrainingLoader(dataset, self.sampler, pin_memory=bool(opt["num_gpu"]))
        self.exit_stack.callback(loader.close)
        # BasicSR's CUDA prefetcher frees a batch while the step may still read it. Batches are
        # instead pinned, and copied on the step's stream.
        opt["datasets"]["train"].pop("prefetch_mode", None)
        self.val_loaders = [DataLoader(d) for d in self.datasets.values() if d is not dataset]
        samples_per_step = self.sampler.batch_size * opt["world_size"]
        logger.info(f"Training on {dataset.describe()}, {samples_per_step} samples per step.")
        return self._iter_until_total_iter(loader), self.sampler, self.val_loaders, 0, total_iter

    def _iter_until_total_iter(self, loader: TrainingLoader) -> Iterator[dict[str, Any]]:
        """Seed each step, and end BasicSR's loop at a `total_iter` that a time limit has set."""
        for iteration, batch in enumerate(loader, self.start_iter + 1):
            # Seeding every step means that the RNG state of dropout and the like need not be saved.
            seed = hash((self.opt["manual_seed"], self.opt["rank"], iteration))
            seed_global_rngs(seed, self.model.device)
            yield batch
            if self.model.iteration != iteration:
                raise LFError(
                    f"{type(self.model).__name__}.optimize_parameters must call the base method; "
                    "override compute_losses or optimize_extra_networks to change the step"
                )
            if self.model.iteration == self.model.opt["train"]["total_iter"]:
                return

    def _build_model(self, opt: dict[str, Any]) -> Any:
        logger = get_root_logger()
        logger.info(f"Using BasicSR from {Path(basicsr.__file__).parent}.")
        for record in self.log_records:
            if logger.isEnabledFor(record.levelno):
                logger.handle(record)
        logger.info(f"Model [{opt['model_type']}] is created.")
        if opt["is_train"]:
            self.exit_stack.enter_context(self.model.stop_handler.install())
        return self.model

    def _create_message_logger(self, opt: dict[str, Any], start_iter: int, tb_logger: Any) -> Any:
        # This is the pipeline's last call before its loop. A state is saved before the validation
        # of its iteration, which a kill may have interrupted, so that validation is repeated here.
        if start_iter and start_iter % opt["val"]["val_freq"] == 0:
            for loader in self.val_loaders:
                self.model.validation(loader, start_iter, tb_logger, opt["val"]["save_img"])
        return _ThroughputLogger(self.model, self.sampler, opt, start_iter, tb_logger)


class _ThroughputLogger(MessageLogger):  # type: ignore[misc]
    """Adds the throughput, the data wait and the sample-based epoch to BasicSR's log line."""

    def __init__(self, model: Any, sampler: ResumableBatchSampler, *args: Any) -> None:
        super().__init__(*args)
        self.model, self.sampler = model, sampler

    def __call__(self, log_vars: dict[str, Any]) -> None:
        samples_per_second = self.sampler.batch_size * self.sampler.world_size / log_vars["time"]
        timings = {"samples_per_s": samples_per_second, "data_wait_s": log_vars["data_time"]}
        if total_iter := self.model.opt["train"]["total_iter"]:
            self.max_iters = total_iter + 1  # Otherwise the last step's ETA is "-1 day".
        else:  # BasicSR logs no ETA without these keys.
            del log_vars["time"], log_vars["data_time"]
        epoch = self.model.sample_count // self.sampler.dataset_size
        super().__call__(log_vars | timings | {"epoch": epoch})


@contextmanager
def patch_pipeline(
    pipeline_globals: dict[str, Any], args: argparse.Namespace, root: Path, is_train: bool
) -> Iterator[PipelineContext]:
    """Prepare a run, and replace the pipeline's functions for the duration of the context.

    Args:
        pipeline_globals: The globals of BasicSR's `train.py` or `test.py`.
        args: The launcher's arguments.
        root: The parent directory of `experiments/`, `results/` and `tb_logger/`.
        is_train: Whether the pipeline trains or tests.
    """
    with ExitStack() as exit_stack:
        context = PipelineContext(args, root, is_train, exit_stack)
        patches = context.get_patches()
        if missing_names := sorted(patches.keys() - pipeline_globals.keys()):
            raise LFError(
                f"{pipeline_globals.get('__file__')} has no {', '.join(missing_names)}, which a "
                "light-field run must replace; use `lfsr train` and `lfsr test` with BasicSR 1.4.2"
            )
        context.acquire_run_directory()
        originals = {name: pipeline_globals[name] for name in patches}
        exit_stack.callback(pipeline_globals.update, originals)
        pipeline_globals.update(patches)
        exit_stack.callback(_reset_logger)
        _reset_logger()
        with reserve_heap():
            yield context
