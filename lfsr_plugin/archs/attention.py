"""Multi-head attention within local windows, at a cost that is linear in the token count.

The queries are split into blocks. Each block attends only to the keys that any of its windows
contains, and a small mask restricts each query to its own window.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

HEAD_COUNT = 8


class AxisBlocks(NamedTuple):
    """The blocks along one axis. Indices beyond the end of the axis are clamped."""

    queries: Tensor
    """The index of each query, (block count, block size)."""
    keys: Tensor
    """The index of each key, (block count, block size + 2 * radius)."""
    mask: Tensor
    """Whether each key is in each query's window, (block count, queries, keys)."""
    length: int

    @classmethod
    def from_radius(cls, length: int, radius: int, block_size: int, device: torch.device) -> Self:
        """Split an axis whose queries attend to the keys within `radius`."""
        starts = torch.arange(0, length, block_size, device=device)[:, None]
        queries = (starts + torch.arange(block_size, device=device)).clamp(max=length - 1)
        keys = starts + torch.arange(-radius, block_size + radius, device=device)
        clamped_keys = keys.clamp(0, length - 1)
        is_near = (queries[:, :, None] - keys[:, None]).abs() <= radius
        return cls(queries, clamped_keys, is_near & (keys == clamped_keys)[:, None], length)

    @classmethod
    def from_length(cls, length: int, device: torch.device) -> Self:
        """Make one block of an axis whose queries attend to all keys."""
        indices = torch.arange(length, device=device)[None]
        mask = torch.ones(1, length, length, dtype=torch.bool, device=device)
        return cls(indices, indices, mask, length)


def _combine_indices(rows: Tensor, columns: Tensor, row_stride: int) -> Tensor:
    """Return the flat indices of all 2-D blocks, (block count, tokens per block)."""
    return (rows[:, None, :, None] * row_stride + columns[:, None]).flatten(2).flatten(0, 1)


def _gather_tokens(tokens: Tensor, indices: Tensor) -> Tensor:
    """Return `tokens[:, indices]` for (N, T, C) `tokens`, with a faster backward pass."""
    offsets = torch.arange(tokens.shape[0], device=tokens.device)[:, None, None] * tokens.shape[1]
    return F.embedding(indices + offsets, tokens.flatten(0, 1))


def _split_heads(tokens: Tensor) -> Tensor:
    return tokens.unflatten(-1, (HEAD_COUNT, -1)).transpose(1, 2)


@dataclass(frozen=True)
class LocalAttention:
    """Attention on (N, rows, columns, C) tokens. All layers of a network share one instance."""

    queries: Tensor
    keys: Tensor
    mask: Tensor
    output_indices: Tensor

    @classmethod
    def from_axes(cls, rows: AxisBlocks, columns: AxisBlocks) -> Self:
        """Combine the blocks of two axes into rectangular blocks."""
        is_visible = rows.mask[:, None, :, None, :, None] & columns.mask[:, None, :, None]
        is_visible = is_visible.flatten(4).flatten(2, 3).flatten(0, 1)
        (_, block_height), (column_count, block_width) = rows.queries.shape, columns.queries.shape
        y, x = (torch.arange(axis.length, device=is_visible.device) for axis in (rows, columns))
        block_indices = (y // block_height * column_count)[:, None] + x // block_width
        offsets = (y % block_height * block_width)[:, None] + x % block_width
        return cls(
            _combine_indices(rows.queries, columns.queries, columns.length),
            _combine_indices(rows.keys, columns.keys, columns.length),
            torch.where(is_visible, 0.0, -math.inf)[:, None],
            block_indices * (block_height * block_width) + offsets,
        )

    def __call__(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        batch_size, *_, channels = query.shape
        query, key, value = (
            _split_heads(_gather_tokens(tokens.flatten(1, 2), indices).flatten(0, 1))
            for tokens, indices in ((query, self.queries), (key, self.keys), (value, self.keys))
        )
        mask = self.mask.to(query.dtype).repeat(batch_size, 1, 1, 1)
        out = F.scaled_dot_product_attention(query, key, value, mask).transpose(1, 2)
        return _gather_tokens(out.reshape(batch_size, -1, channels), self.output_indices)


def attend_globally(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Attend among all tokens of each short sequence in (N, rows, columns, C) tensors."""
    shape = query.shape
    query, key, value = (_split_heads(tokens.flatten(1, 2)) for tokens in (query, key, value))
    # For 25 tokens, this is twice as fast on a CPU as `scaled_dot_product_attention`.
    weights = ((query * query.shape[-1] ** -0.5) @ key.contiguous().mT).softmax(-1)
    return (weights @ value).transpose(1, 2).reshape(shape)
