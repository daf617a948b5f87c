"""Attention, its masks, and the positions that it needs.

Shapes: R rows, T tokens, S tokens attended to, H heads, d numbers in a head.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

POSITION_BASE = 10_000.0


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    """Mix the values by how well their keys match each query, and join the heads: [R, T, H * d].

    `mask` is [R, 1, T, S] and is added to the scores. For FlexAttention it is instead the
    [R, T, 2] integer intervals that `interval_mask` takes.
    """
    if not mask.is_floating_point():
        mixed = _attend_to_intervals(queries, keys, values, mask)
    else:
        mixed = F.scaled_dot_product_attention(queries, keys, values, mask)
    return mixed.transpose(1, 2).flatten(2)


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
