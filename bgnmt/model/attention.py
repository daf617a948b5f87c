"""Attention, its masks, and the positions that it needs.

Shapes: R rows, T tokens, S tokens attended to, H heads, d numbers in a head.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

POSITION_BASE = 10_000.0
BLOCK_TOKENS = 32  # pairs that start within one stretch of this many tokens share a block


class DiagonalBlocks(NamedTuple):
    """A mask over all the rows laid end to end, as the blocks outside which nothing is seen.

    No token sees beyond its own pair. So a CPU saves half of attention's time by taking packed rows
    block by block, whereas a GPU is faster with them whole.
    """

    masks: list[Tensor]  # each [1, 1, its queries, its keys]


Mask = Tensor | DiagonalBlocks


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Mask) -> Tensor:
    """Mix the values by how well their keys match each query, and join the heads: [R, T, H * d].

    A `mask` that is a tensor is [R, 1, T, S] and is added to the scores. For FlexAttention it is
    instead the [R, T, 2] integer intervals that `interval_mask` takes.
    """
    if isinstance(mask, DiagonalBlocks):
        return _attend_by_blocks(queries, keys, values, mask.masks)
    if not mask.is_floating_point():
        mixed = _attend_to_intervals(queries, keys, values, mask)
    else:
        mixed = F.scaled_dot_product_attention(queries, keys, values, mask)
    return mixed.transpose(1, 2).flatten(2)


def _attend_by_blocks(queries: Tensor, keys: Tensor, values: Tensor, masks: list[Tensor]) -> Tensor:
    def cut(x: Tensor, sizes: list[int]) -> list[Tensor]:
        end_to_end = x.transpose(1, 2).flatten(0, 1)[None]
        return [block.transpose(1, 2) for block in end_to_end.split(sizes, dim=1)]

    heights, widths = [mask.shape[2] for mask in masks], [mask.shape[3] for mask in masks]
    blocks = map(attend, cut(queries, heights), cut(keys, widths), cut(values, widths), masks)
    return torch.cat(list(blocks), dim=1).view(len(queries), queries.shape[2], -1)


def _attend_to_intervals(
    queries: Tensor, keys: Tensor, values: Tensor, intervals: Tensor
) -> Tensor:
    if not torch.compiler.is_compiling():  # FlexAttention is fast only when it is compiled
        mask = interval_mask(intervals, keys.shape[2], queries.dtype)
        return F.scaled_dot_product_attention(queries, keys, values, mask)

    from torch.nn.attention.flex_attention import flex_attention  # slow to import

    def mask_score(score: Tensor, row: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        inside = (key >= intervals[row, query, 0]) & (key < intervals[row, query, 1])
        return torch.where(inside, score, -torch.inf)

    return flex_attention(queries, keys, values, score_mod=mask_score)


def interval_mask(intervals: Tensor, length: int, dtype: torch.dtype) -> Tensor:
    """Turn [R, T, 2] intervals into a [R, 1, T, length] mask of 0 inside and -inf outside."""
    index = torch.arange(length, device=intervals.device)
    inside = (index >= intervals[..., :1]) & (index < intervals[..., 1:])
    return torch.where(inside, 0.0, -torch.inf).to(dtype).unsqueeze(1)


def diagonal_blocks(intervals: Tensor, length: int, dtype: torch.dtype) -> DiagonalBlocks:
    """Turn [R, T, 2] intervals into blocks. Padding may come to see one token of any pair."""
    offsets = torch.arange(len(intervals))[:, None, None] * length
    starts, ends = (intervals + offsets).flatten(0, 1).unbind(1)
    starts = starts.cummax(0).values  # which moves only those of padding
    intervals = torch.stack([starts, ends.maximum(starts + 1)], dim=1)
    _, heights = (starts // BLOCK_TOKENS).unique_consecutive(return_counts=True)
    blocks = intervals.split(heights.tolist())
    firsts = [0, *(int(block[0, 0]) for block in blocks[1:])]
    lasts = [*firsts[1:], len(offsets) * length]
    return DiagonalBlocks(
        [
            interval_mask(block[None] - first, last - first, dtype)
            for block, first, last in zip(blocks, firsts, lasts, strict=True)
        ]
    )


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """Keep to torch's own fused attention. cuDNN's, the default on an H100, plans anew for each
    shape, which search changes at every step, and has given NaN gradients for masked rows."""
    kernels = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    with sdpa_kernel(kernels):
        yield


def sinusoid_table(positions: int, width: int) -> Tensor:
    """Return the [positions, width] encodings of "Attention Is All You Need"."""
    angles = _angles(positions, width)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-2)


def rotary_table(positions: int, size: int) -> Tensor:
    """Return, as [positions, 2 * size], the two factors that `rotate` takes."""
    angles = _angles(positions, size)
    return torch.cat([angles.cos(), angles.cos(), -angles.sin(), angles.sin()], dim=-1)


def rotate(x: Tensor, cos: Tensor, signed_sin: Tensor) -> Tensor:
    """Turn each pair of coordinates (i, i + d/2) by its angle."""
    return torch.addcmul(x * cos, x.roll(x.shape[-1] // 2, dims=-1), signed_sin)


def _angles(positions: int, size: int) -> Tensor:
    """Return [positions, size / 2] angles. Each column turns more slowly than the one before."""
    exponents = torch.arange(0, size, 2) / size
    return torch.arange(positions).unsqueeze(-1) * POSITION_BASE**-exponents
