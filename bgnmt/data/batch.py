"""From packed rows to what the model takes: tokens, what each may see, and where the loss is.

Shapes: R rows, T tokens in a row, U target tokens in a row, N positions that have a loss.

`BOS source` is a pair's source side and `SEP target EOS` its target side. Every token attends to
one interval of its row, which keeps the pairs of a row apart.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bgnmt.recipe import ModelSettings
from bgnmt.text.tokenizers import BOS, EOS, PAD, SEP

# A CPU keeps a kernel for each shape, so lengths that vary are rounded up to one of this many.
BUCKETS = 64


class Sizes(NamedTuple):
    """The lengths that vary from batch to batch. Compiled code needs them fixed."""

    picks: int = 0  # N
    source: int = 0  # an encoder's T
    text: int = 0  # the decoder's T
    target: int = 0  # U


class Tokens(NamedTuple):
    """The input of an encoder or a decoder."""

    ids: Tensor  # [R, T]
    positions: Tensor  # [R, T], from 0 in each pair
    sees: Tensor  # [R, T, 2]: the interval [start, end) that each token attends to
    in_target: Tensor  # [R, T]


class Targets(NamedTuple):
    """The target tokens of each row, on which alone an aligned decoder's upper layers work."""

    places: Tensor  # [R, U]: where each stands in its row
    sees: Tensor  # [R, U, 2]: the interval of its row that it attends to
    merged: Tensor  # [R, T]: each token's place in its row followed by that row's targets


class Batch(NamedTuple):
    """The input of one forward pass."""

    text: Tokens  # what the decoder reads
    picks: Tensor  # [N] indices into the flattened text, or into `targets` if there are any
    labels: Tensor  # [N] the token that follows each pick
    weights: Tensor  # [N], with 0 where N was rounded up
    source: Tokens | None = None  # what the encoder reads, if there is one
    sees_source: Tensor | None = None  # [R, T, 2]: the interval of `source` for each text token
    targets: Targets | None = None

    @property
    def sizes(self) -> Sizes:
        """The lengths that this batch was padded to."""
        source = self.source.ids.shape[1] if self.source else 0
        target = self.targets.places.shape[1] if self.targets else 0
        return Sizes(len(self.picks), source, self.text.ids.shape[1], target)

    def to(self, device: torch.device) -> "Batch":
        """Copy it to a device, without waiting for that."""
        return _send(self, device) if device.type == "cuda" else self


def make_batch(
    rows: np.ndarray, model: ModelSettings, source_loss: float = 0, sizes: Sizes | None = None
) -> Batch:
    """Make a batch of packed rows. It is padded to `sizes`, unless it is too large for them."""
    sizes = sizes or Sizes()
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
        positions = index - (np.maximum(start, last_sep) if model.aligned else start)
        text = _tokens(rows, positions, np.stack([start, end], axis=-1), in_target)
        if model.source_layers < model.layers:
            right = _Side(predicts_target, sizes.target)
            sees = np.stack([right.take(start), right.take(end, padding=1)], axis=-1)
            merged = np.where(predicts_target, rows.shape[1] + right.members_before[:, :-1], index)
            targets = Targets(*map(torch.from_numpy, (right.take(index), sees, merged)))
            losses = _losses(right.take(labels), right.take(predicts_target), sizes.picks)
            return Batch(text, *losses, targets=targets)
        return Batch(text, *_losses(labels, predicts_target + source_loss * in_source, sizes.picks))

    left, right = _Side(in_source, sizes.source), _Side(predicts_target, sizes.text)
    source, text = (
        _tokens(
            side.take(rows),
            side.take(index - first),
            side.intervals(side, first, end),
            side.take(in_target).astype(bool),
        )
        for side, first in [(left, start), (right, last_sep)]
    )
    losses = _losses(right.take(labels), right.take(predicts_target), sizes.picks)
    return Batch(text, *losses, source, torch.from_numpy(right.intervals(left, start, last_sep)))


class _Side:
    """The source or the target tokens of each row, moved together to the row's left end."""

    def __init__(self, member: np.ndarray, size: int) -> None:
        self.members_before = np.pad(member.cumsum(axis=1), ((0, 0), (1, 0)))
        length = _padded_length(int(self.members_before.max()), size, member.shape[1])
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


def _losses(labels: np.ndarray, weights: np.ndarray, size: int) -> tuple[Tensor, Tensor, Tensor]:
    picks = np.flatnonzero(weights)
    padding = (0, _padded_length(len(picks), size, weights.size) - len(picks))
    return (
        torch.from_numpy(np.pad(picks, padding)),
        torch.from_numpy(np.pad(labels.ravel()[picks], padding)),
        torch.from_numpy(np.pad(weights.ravel()[picks].astype(np.float32), padding)),
    )


def _padded_length(length: int, size: int, longest: int) -> int:
    if size and length <= size:
        return size
    bucket = math.ceil(longest / BUCKETS)
    return min(longest, max(1, math.ceil(length / bucket)) * bucket)


def _send(value: Any, device: torch.device) -> Any:
    if isinstance(value, Tensor):
        return value.pin_memory().to(device, non_blocking=True)
    return value and type(value)(*(_send(part, device) for part in value))
