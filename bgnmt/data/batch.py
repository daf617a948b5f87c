"""From packed rows to what the model takes: tokens, what each may see, and where the loss is.

Shapes: R rows, T tokens in a row, N positions that have a loss.

`BOS source` is a pair's source side and `SEP target EOS` its target side. Every token attends to
one interval of its row, which keeps the pairs of a row apart.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bgnmt.recipe import ModelSettings
from bgnmt.text.tokenizers import BOS, EOS, PAD, SEP

# Lengths that vary from batch to batch are rounded up to one of this many sizes, since each new
# shape costs a compilation on a GPU.
GPU_SIZES = 8
CPU_SIZES = 64


class Tokens(NamedTuple):
    ids: Tensor  # [R, T]
    positions: Tensor  # [R, T], from 0 in each pair
    sees: Tensor  # [R, T, 2]: the interval [start, end) that each token attends to


class Batch(NamedTuple):
    text: Tokens  # what the decoder reads
    picks: Tensor  # [N] indices into the flattened text
    labels: Tensor  # [N] the token that follows each pick
    weights: Tensor  # [N], with 0 where N was rounded up
    source: Tokens | None = None  # what the encoder reads, if there is one
    sees_source: Tensor | None = None  # [R, T, 2]: the interval of `source` for each text token

    def to(self, device: torch.device) -> "Batch":
        return _send(self, device) if device.type == "cuda" else self


def make_batch(
    rows: np.ndarray, model: ModelSettings, source_loss: float = 0, sizes: int = CPU_SIZES
) -> Batch:
    rows = rows.astype(np.int64, copy=False)
    index = np.broadcast_to(np.arange(rows.shape[1]), rows.shape)
    # Padding counts as a pair of its own, and so attends only to itself.
    start = np.maximum.accumulate(np.where((rows == BOS) | (rows == PAD), index, 0), axis=1)
    last_sep = np.maximum.accumulate(np.where(rows == SEP, index, 0), axis=1)
    next_sep = np.minimum.accumulate(np.where(rows == SEP, index, rows.shape[1])[:, ::-1], axis=1)
    in_target = last_sep > start
    in_source = ~in_target & (rows != PAD)
    end = index + 1 if model.causal else np.where(in_source, next_sep[:, ::-1], index + 1)
    labels = np.roll(rows, -1, axis=1)
    predicts_target = in_target & (rows != EOS)

    if model.architecture == "decoder":
        text = _tokens(rows, index - start, np.stack([start, end], axis=-1))
        return Batch(text, *_losses(labels, predicts_target + source_loss * in_source, sizes))

    left, right = _Side(in_source, sizes), _Side(predicts_target, sizes)
    source = _tokens(left.take(rows), left.take(index - start), left.intervals(left, start, end))
    text = _tokens(
        right.take(rows), right.take(index - last_sep), right.intervals(right, last_sep, end)
    )
    losses = _losses(right.take(labels), right.take(predicts_target), sizes)
    return Batch(text, *losses, source, torch.from_numpy(right.intervals(left, start, last_sep)))


class _Side:
    """The source or the target tokens of each row, moved together to the row's left end."""

    def __init__(self, member: np.ndarray, sizes: int) -> None:
        self.members_before = np.pad(member.cumsum(axis=1), ((0, 0), (1, 0)))
        length = _round_up(self.members_before.max(), member.shape[1], sizes)
        self.order = np.argsort(~member, axis=1, kind="stable")[:, :length]
        self.real = np.take_along_axis(member, self.order, axis=1)

    def take(self, values: np.ndarray, padding: int = 0) -> np.ndarray:
        return np.where(self.real, np.take_along_axis(values, self.order, axis=1), padding)

    def intervals(self, seen: "_Side", start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """Express this side's intervals of the packed row as intervals of the side `seen`."""
        start, end = (np.take_along_axis(seen.members_before, x, axis=1) for x in (start, end))
        return np.stack([self.take(start), self.take(end, padding=1)], axis=-1)


def _tokens(*arrays: np.ndarray) -> Tokens:
    return Tokens(*map(torch.from_numpy, arrays))


def _losses(labels: np.ndarray, weights: np.ndarray, sizes: int) -> tuple[Tensor, Tensor, Tensor]:
    picks = np.flatnonzero(weights)
    padding = (0, _round_up(len(picks), weights.size, sizes) - len(picks))
    return (
        torch.from_numpy(np.pad(picks, padding)),
        torch.from_numpy(np.pad(labels.ravel()[picks], padding)),
        torch.from_numpy(np.pad(weights.ravel()[picks].astype(np.float32), padding)),
    )


def _round_up(count: int, most: int, sizes: int) -> int:
    step = -(-most // sizes)
    return min(most, max(1, -(-count // step)) * step)


def _send(value: Any, device: torch.device) -> Any:
    if isinstance(value, Tensor):
        return value.pin_memory().to(device, non_blocking=True)
    return value and type(value)(*(_send(part, device) for part in value))
