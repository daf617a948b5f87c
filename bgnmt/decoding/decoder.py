"""Running a model one token at a time, with a KV cache that beams share.

Shapes: B sentences, K beams, C entries in the cache, H heads, d head size, V vocabulary.

A sentence has one cache. Its source comes first, and each step adds an entry for each beam. A mask
says which entries a beam may see: the source and its own ancestors. So the source is stored once,
and reordering the beams moves rows of the mask but no keys or values.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from bgnmt.data.batch import Tokens
from bgnmt.decoding.frozen import FrozenModel
from bgnmt.model.attention import interval_mask
from bgnmt.model.layers import shifted
from bgnmt.text.tokenizers import PAD

CPU_READING_TOKENS = 512  # sources are read in parts that fit the processor's cache
MASK_ALIGNMENT = 16  # a GPU copies a mask whose length is no multiple of this


class LayerCache:
    """One layer's KV cache, of which the first `used` entries are filled."""

    def __init__(self, entries: Tensor, used: int) -> None:
        self.entries = entries  # [2, B, H, C, d]: keys, then values
        self.used = used
        self.source: tuple[Tensor, ...] = ()
        self.last: Tensor | None = None

    def previous(self, x: Tensor) -> Tensor:
        if not self.used:
            return shifted(x)
        before, self.last = self.last, x
        return x if before is None else before

    def extend(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Remember new keys and values, and return them with all the earlier ones."""
        start, self.used = self.used, self.used + keys.shape[2]
        all_keys, all_values = self.entries[:, :, :, : self.used].unbind()
        all_keys[:, :, start:], all_values[:, :, start:] = keys, values
        return all_keys, all_values

    def keep(self, stay: int, holes: Tensor, movers: Tensor) -> None:
        """Drop finished sentences, as `shrink` does."""
        self.entries[:, holes, :, : self.used] = self.entries[:, movers, :, : self.used]
        self.entries = self.entries[:, :stay]
        if self.last is not None:
            self.last = shrink(self.last, stay, holes, movers)
        self.source = tuple(shrink(part, stay, holes, movers) for part in self.source)


class Decoder:
    """One model's state while it translates a batch of sources, each of which starts with BOS."""

    def __init__(
        self, frozen: FrozenModel, sources: Sequence[list[int]], beam: int, steps: int
    ) -> None:
        self.frozen, self.model = frozen, frozen.model
        settings, weights = self.model.settings, self.model.embedding
        lengths = torch.tensor([[len(source)] for source in sources], device=weights.device)
        longest = max(map(len, sources))
        prefix = 0 if self.model.encoder else longest
        capacity = math.ceil((prefix + steps * beam) / MASK_ALIGNMENT) * MASK_ALIGNMENT
        shape = (2, len(sources), settings.heads, capacity, settings.width // settings.heads)
        self.caches = [LayerCache(weights.new_empty(shape), prefix) for _ in frozen.layers]
        self.own_entry = torch.eye(beam, dtype=weights.dtype, device=weights.device).log()

        whole_source = torch.stack([torch.zeros_like(lengths), lengths], dim=-1)
        if self.model.encoder:
            encoded = self.model.encode(_pad(sources, settings.causal, weights.device))
            for layer, cache in zip(frozen.layers, self.caches, strict=True):
                cache.source = tuple(x.contiguous() for x in layer.heads("cross_kv", encoded))
            self.source_mask: Tensor | None = interval_mask(whole_source, longest, weights.dtype)
            self.mask = weights.new_empty(len(sources), 1, beam, capacity)
            self.positions = torch.zeros_like(lengths)
        else:
            size = max(1, CPU_READING_TOKENS // longest) if weights.is_cpu else len(sources)
            for first in range(0, len(sources), size):
                self._read(sources[first : first + size], slice(first, first + size))
            self.source_mask = None
            self.mask = interval_mask(whole_source.expand(-1, beam, -1), capacity, weights.dtype)
            self.positions = lengths * (not settings.aligned)

    def _read(self, sources: Sequence[list[int]], rows: slice) -> None:
        """Put some of the sources into the caches."""
        tokens = _pad(sources, self.model.settings.causal, self.own_entry.device)
        x, inputs = self.model.read(tokens)
        for number, (layer, cache) in enumerate(zip(self.frozen.layers, self.caches, strict=True)):
            part = LayerCache(cache.entries[:, rows], 0)
            part.entries[:, :, :, x.shape[1] : cache.used] = 0  # a mask does not hide a stray NaN
            if layer is self.frozen.layers[-1] or number >= self.model.settings.source_layers:
                layer.queries_keys_values(x, inputs, part)
            else:
                x = layer(x, inputs, part)

    def step(self, tokens: Tensor) -> Tensor:
        """Read each beam's newest token, [B, K], and return the logits of the next, [B, K, V]."""
        used = self.caches[0].used
        mask = self.mask[..., : used + tokens.shape[1]]
        mask[..., used:] = self.own_entry
        inputs = self.model.attention_inputs(mask, self.positions)._replace(
            source_mask=self.source_mask
        )
        x = self.model.embed(tokens, self.positions, tokens >= 0)
        for layer, cache in zip(self.frozen.layers, self.caches, strict=True):
            x = layer(x, inputs, cache)
        self.positions = (self.positions + 1).clamp_(max=self.model.context - 1)
        return self.frozen.output(self.model.decoder.finish(x)).float()

    def reorder(self, parents: Tensor) -> None:
        """Let each beam continue from the beam that `parents`, [B, K], names."""
        self.mask = self.mask.gather(2, parents[:, None, :, None].expand_as(self.mask))
        for cache in self.caches:
            if cache.last is not None:
                cache.last = cache.last.take_along_dim(parents[..., None], 1)

    def keep(self, stay: int, holes: Tensor, movers: Tensor) -> None:
        """Drop finished sentences, as `shrink` does."""
        for cache in self.caches:
            cache.keep(stay, holes, movers)
        self.mask = shrink(self.mask, stay, holes, movers)
        self.positions = shrink(self.positions, stay, holes, movers)
        if self.source_mask is not None:
            self.source_mask = shrink(self.source_mask, stay, holes, movers)


def shrink(rows: Tensor, stay: int, holes: Tensor, movers: Tensor) -> Tensor:
    """Keep `stay` rows, by moving rows from the end into the holes. The rest are not copied."""
    rows[holes] = rows[movers]
    return rows[:stay]


def _pad(sources: Sequence[list[int]], causal: bool, device: torch.device) -> Tokens:
    longest = max(map(len, sources))
    ids = torch.tensor([s + [PAD] * (longest - len(s)) for s in sources], device=device)
    lengths = torch.tensor([[len(s)] for s in sources], device=device)
    positions = torch.arange(longest, device=device).expand_as(ids)
    end = positions + 1 if causal else lengths.expand_as(ids)
    return Tokens(ids, positions, torch.stack([torch.zeros_like(end), end], dim=-1), ids < 0)
