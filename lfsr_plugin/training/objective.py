"""The training objective: the weighted losses of an option file, under their names in the log."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from basicsr.utils.registry import LOSS_REGISTRY
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from lfsr_plugin.errors import LFError
from lfsr_plugin.lightfield.layout import to_image_batch
from lfsr_plugin.losses import LOSSES, LFLoss
from lfsr_plugin.training.options import TrainOptions
from lfsr_plugin.utils.config import (
    BaseOptions,
    call_with_options,
    get_registry_entries,
    get_signature,
    resolve_type,
)

NetworkOutput = Tensor | Sequence[Tensor]
"""A (B, C, U, V, H, W) tensor or, for deep supervision, several with the result last."""

_CAPTURABLE_BASICSR_LOSSES = ("L1Loss", "MSELoss", "CharbonnierLoss", "PerceptualLoss")


class _LossWeightOptions(BaseOptions):
    loss_weight: NonNegativeFloat = 1


def list_outputs(output: NetworkOutput) -> list[Tensor]:
    """Return the tensors of a network's `output`, or raise `LFError` if it has another type."""
    outputs = list(output) if isinstance(output, list | tuple) else [output]
    if not outputs or not all(isinstance(item, Tensor) for item in outputs):
        actual = ", ".join(type(item).__name__ for item in outputs) or "no output"
        raise LFError(f"network_g must return a tensor, or a list of tensors, got {actual}")
    return outputs  # type: ignore[return-value]


def validate_output_shape(sr: Tensor, expected_shape: Sequence[int]) -> None:
    """Raise `LFError` unless `sr` has `expected_shape`, since a loss would silently broadcast."""
    if sr.shape != tuple(expected_shape):
        raise LFError(
            f"network_g must return the (B, C, U, V, H, W) shape {tuple(expected_shape)}, "
            f"got {tuple(sr.shape)}"
        )


def build_loss(options: Mapping[str, Any], prefix: str) -> nn.Module:
    """Build a loss of this package or of BasicSR's registry from an option entry.

    Args:
        options: The class name under `type`, and the constructor's arguments. `loss_weight` is
            accepted even if the class has no such parameter.
        prefix: The path of `options` in the option file, for error messages.
    """
    loss_class = resolve_type(get_registry_entries(LOSS_REGISTRY) | LOSSES, options, prefix)
    arguments, weight = dict(options), _LossWeightOptions.parse_known(options, prefix).loss_weight
    if "loss_weight" in get_signature(loss_class).parameters:
        weight = 1
    else:
        arguments.pop("loss_weight", None)
    check_types = loss_class in LOSSES.values()
    loss: nn.Module = call_with_options(loss_class, arguments, prefix, check_types=check_types)

    def apply_weight(module: nn.Module, inputs: object, result: Any) -> Any:
        if isinstance(result, tuple):
            return tuple(None if value is None else weight * value for value in result)
        return weight * result

    if weight != 1:
        loss.register_forward_hook(apply_weight)
    return loss


class _LossTerm(nn.Module):
    """One loss entry, applied to light fields."""

    def __init__(self, options: Mapping[str, Any], prefix: str) -> None:
        super().__init__()
        self.option_name, self.loss = prefix.rstrip(":"), build_loss(options, prefix)
        self.requires_rgb = prefix == "train:perceptual_opt:" or options["type"] == "PerceptualLoss"
        is_known_capturable = options["type"] in _CAPTURABLE_BASICSR_LOSSES
        self.capturable = getattr(self.loss, "capturable", is_known_capturable)

    def forward(self, sr: Tensor, gt: Tensor) -> list[Tensor | None]:
        """Return the loss, and the style loss that BasicSR's `PerceptualLoss` also computes."""
        if not isinstance(self.loss, LFLoss):
            sr, gt = to_image_batch(sr), to_image_batch(gt)
            if self.requires_rgb:
                sr, gt = sr.expand(-1, 3, -1, -1), gt.expand(-1, 3, -1, -1)
        result = self.loss(sr, gt)
        losses = result if isinstance(result, tuple) else (result, None)
        return [None if loss is None else loss.reshape(()) for loss in losses]


class Objective(nn.Module):
    """The losses under `train:pixel_opt`, `train:perceptual_opt` and `train:losses`."""

    def __init__(self, options: TrainOptions) -> None:
        super().__init__()
        entries = {}
        if options.pixel_opt:
            entries["pix"] = options.pixel_opt, "train:pixel_opt:"
        if options.perceptual_opt:
            entries["percep"] = options.perceptual_opt, "train:perceptual_opt:"
        for name, entry in (options.losses or {}).items():
            if not entry:
                continue
            if name in entries or name.endswith("style") or not re.fullmatch(r"[\w-]+", name):
                raise LFError(
                    f"option train:losses:{name} needs another name: one word that no other loss "
                    "uses and that does not end in 'style'"
                )
            entries[name] = entry, f"train:losses:{name}:"
        self.aux_loss_weight = options.aux_loss_weight
        self.terms = {name: _LossTerm(entry, prefix) for name, (entry, prefix) in entries.items()}
        for name, term in self.terms.items():
            self.add_module(f"l_{name}", term)

    @property
    def capturable(self) -> bool:
        """Whether every loss can be captured in a CUDA graph."""
        return all(term.capturable for term in self.terms.values())

    @property
    def has_mean_reduction(self) -> bool:
        """Whether the loss of a batch is known to equal the mean over its micro-batches."""
        return all(getattr(term.loss, "reduction", None) == "mean" for term in self.terms.values())

    def forward(self, output: NetworkOutput, gt: Tensor) -> dict[str, Tensor]:
        """Return the weighted scalar losses of each output against `gt`, by log name."""
        *aux_outputs, sr = list_outputs(output)
        losses = self._compute_losses(sr, gt)
        for index, aux_output in enumerate(aux_outputs):
            for name, loss in self._compute_losses(aux_output, gt).items():
                losses[f"{name}_aux{index}"] = self.aux_loss_weight * loss
        return losses

    def _compute_losses(self, sr: Tensor, gt: Tensor) -> dict[str, Tensor]:
        validate_output_shape(sr, gt.shape)
        losses = {}
        for name, term in self.terms.items():
            style_name = "l_style" if name == "percep" else f"l_{name}_style"
            losses[f"l_{name}"], losses[style_name] = term(sr, gt)
        return {name: loss for name, loss in losses.items() if loss is not None}

    def validate_shape(self, shape: tuple[int, ...]) -> None:
        """Raise unless each loss returns a differentiable scalar for random tensors of `shape`."""
        sr, gt = torch.rand(shape, requires_grad=True), torch.rand(shape)
        for term in self.terms.values():
            try:
                losses = [loss for loss in term(sr, gt) if loss is not None]
            except Exception as error:  # The loss may be user code.
                raise LFError(
                    f"option {term.option_name} must return a scalar for pred and target of shape "
                    f"{shape}: {type(error).__name__}: {error}"
                ) from error
            if not any(loss.requires_grad for loss in losses):
                raise LFError(f"option {term.option_name} returns a loss with no gradient")

    def get_trainable_parameters(self) -> dict[str, Tensor]:
        """Return the losses' parameters that require gradients, by name."""
        return {name: param for name, param in self.named_parameters() if param.requires_grad}

    def get_training_state(self) -> dict[str, Any]:
        """Return the trainable parameters and the buffers, without frozen weights such as VGG's."""
        groups = {"trained": self.get_trainable_parameters(), "buffers": dict(self.named_buffers())}
        return {
            key: {name: tensor.detach().cpu() for name, tensor in tensors.items()}
            for key, tensors in groups.items()
        }

    def load_training_state(self, state: Mapping[str, Mapping[str, Tensor]]) -> None:
        """Load the result of `get_training_state`.

        Optimizer state is keyed by index, so the saved parameters must be a prefix of the current.
        """
        saved, current = (
            [(name, param.shape) for name, param in parameters.items()]
            for parameters in (state["trained"], self.get_trainable_parameters())
        )
        if saved != current[: len(saved)]:
            raise LFError(
                f"the training state has the loss parameters {', '.join(state['trained'])}; "
                "keep their losses, or start from its weights with path:pretrain_network_g"
            )
        shapes = {name: buffer.shape for name, buffer in self.named_buffers()}
        buffers = {name: b for name, b in state["buffers"].items() if shapes.get(name) == b.shape}
        self.load_state_dict({**state["trained"], **buffers}, strict=False)
