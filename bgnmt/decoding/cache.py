"""The KV cache of a search, which the beams of a sentence share.

Shapes: B sentences, K beams, C entries in the cache, H heads, d head size, D width.

A sentence's source comes first, and each step adds an entry for each beam. A mask says which
entries a beam may see: the source and its own ancestors. So the source is stored once, and
reordering the beams moves rows of the mask but no keys or values. An entry that no beam sees any
more is used again, which keeps the cache little longer than one beam's.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from bgnmt.model.layers import shifted, take
from bgnmt.recipe import ModelSettings

# Attention reads a multiple of this many entries. A GPU would copy any other mask, and a CPU then
# adds a sentence's numbers up in the same order whatever its batch.
ALIGNMENT = {"cpu": 16, "cuda": 64}
NO_PLACE = 2**31  # beyond every entry


class Moves(NamedTuple):
    """How finished sentences leave a batch: rows from its end move into their places."""

    stay: int
    holes: Tensor
    movers: Tensor

    def apply(self, rows: Tensor) -> Tensor:
        """Return the rows that stay. Only those that move are copied."""
        rows.index_copy_(0, self.holes, rows.index_select(0, self.movers))
        return rows[: self.stay]


class KVCache:
    """The keys and values of all layers, of which attention reads the first `window` entries."""

    def __init__(
        self, settings: ModelSettings, lengths: list[int], beam: int, steps: int, like: Tensor
    ) -> None:
        """Make room for sources of these `lengths`, and for `steps` tokens in each beam."""
        self.beam = beam
        self.alignment, longest = ALIGNMENT[like.device.type], max(lengths)
        size, capacity = len(lengths), self._aligned(longest + steps * beam)
        head_size = settings.width // settings.heads
        self.entries = like.new_empty(size, settings.layers, 2, settings.heads, capacity, head_size)
        self.order = torch.arange(capacity, device=like.device)
        in_source = self.order < self.order.new_tensor(lengths)[:, None, None, None]
        in_source = in_source.expand(-1, 1, beam, -1)
        self.all_masks = in_source.to(like.dtype).log()  # [B, 1, K, C]: 0 if seen, else -inf
        # For the token shift: each layer's input for each beam's last token.
        shifting_layers = settings.layers if settings.aligned else 0
        self.last = like.new_zeros(size, beam, shifting_layers, settings.width)
        self.window = 0
        self._widen(max(1, longest))

    @property
    def tensors(self) -> list[Tensor]:
        """All that a step reads or changes here."""
        return [self.mask, self.places, self.visible, self.rows, self.last]

    def reserve(self, steps: int) -> None:
        """Widen the window so that the coming steps are sure to find free entries in it."""
        taken = int(self._taken().sum(-1).max())
        self._widen(taken + steps * self.beam)

    def begin_step(self) -> None:
        """Give each beam a free entry for its newest token, and let it see that."""
        free_first = self.places.masked_fill(self._taken(), NO_PLACE)
        self.new = free_first.topk(self.beam, largest=False).indices  # [B, K]
        self.mask.scatter_(-1, self.new[:, None, :, None], 0.0)

    def reorder(self, parents: Tensor) -> None:
        """Let each beam continue from the beam that `parents`, [B, K], names."""
        for state in (self.mask[:, 0], self.last):
            state.copy_(take(state, parents))

    def keep(self, moves: Moves) -> None:
        """Drop finished sentences."""
        moves.apply(self.visible)
        self.entries = self.entries[: moves.stay]
        self.all_masks, self.last = moves.apply(self.all_masks), moves.apply(self.last)
        self._make_views()

    def _taken(self) -> Tensor:
        """Return, as [B, window], which entries some beam sees."""
        return self.mask[:, 0].amax(1) == 0

    def _widen(self, needed: int) -> None:
        window = min(len(self.order), self._aligned(needed))
        if window > self.window:
            self.entries[..., self.window : window, :] = 0  # a mask does not hide a stray NaN
            self.window = window
            self._make_views()

    def _make_views(self) -> None:
        self.mask, self.places = self.all_masks[..., : self.window], self.order[: self.window]
        self.visible = self.entries[..., : self.window, :]
        self.rows = torch.arange(len(self.mask), device=self.order.device)[:, None]

    def _aligned(self, length: int) -> int:
        return math.ceil(length / self.alignment) * self.alignment


class LayerCache:
    """What one layer sees of the cache during a step."""

    def __init__(self, cache: KVCache, layer: int) -> None:
        self.cache, self.layer = cache, layer
        self.source: tuple[Tensor, ...] = ()

    def previous(self, x: Tensor) -> Tensor:
        """Remember each beam's newest state, and return the one before it."""
        last = self.cache.last[:, :, self.layer]
        before = last.clone()
        last.copy_(x)
        return before

    def extend(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Remember new keys and values, and return them among all the earlier ones."""
        all_keys, all_values = self.cache.visible[:, self.layer].unbind(1)
        places = self.cache.rows, self.cache.new
        all_keys.transpose(1, 2).index_put_(places, keys.transpose(1, 2))
        all_values.transpose(1, 2).index_put_(places, values.transpose(1, 2))
        return all_keys, all_values


class SourceCache:
    """What one layer sees of the cache while it reads some of the sources."""

    source: tuple[Tensor, ...] = ()

    def __init__(self, entries: Tensor) -> None:
        self.keys, self.values = entries.unbind(1)  # each [rows, H, source tokens, d]

    def previous(self, x: Tensor) -> Tensor:
        """Return, for each token, the state of the one before it."""
        return shifted(x)

    def extend(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Remember the sources' keys and values."""
        self.keys.copy_(keys)
        self.values.copy_(values)
        return keys, values
