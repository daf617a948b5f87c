"""Running a model over a batch of sources, and then one token at a time.

Shapes: B sentences, K beams, V tokens that search chooses among.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby

import torch
from torch import Tensor

from bgnmt.data.batch import Tokens
from bgnmt.decoding.cache import KVCache, LayerCache, Moves, SourceCache
from bgnmt.decoding.frozen import FrozenModel
from bgnmt.model.attention import interval_mask
from bgnmt.text.tokenizers import PAD

CPU_READING_TOKENS = 512  # sources are read in parts that fit the processor's cache
CPU_LENGTH_MULTIPLE = 4  # each is padded to this, and never to the length of another


class Decoder:
    """One model's state while it translates a batch of sources, each of which starts with BOS."""

    def __init__(
        self, frozen: FrozenModel, sources: Sequence[list[int]], beam: int, steps: int
    ) -> None:
        self.frozen, self.model, self.output = frozen, frozen.model, frozen.search_output
        settings, weights = self.model.settings, self.model.embedding
        self.device = weights.device
        lengths = torch.tensor([[len(source)] for source in sources], device=self.device)
        cached = [0 if self.model.encoder else len(source) for source in sources]
        self.cache = KVCache(settings, cached, beam, steps, weights)
        self.layer_caches = [LayerCache(self.cache, layer) for layer in range(settings.layers)]
        starts_anew = settings.aligned or self.model.encoder
        self.positions = torch.zeros_like(lengths) if starts_anew else lengths
        self.in_target = torch.ones(1, dtype=torch.bool, device=self.device)

        self.source_mask: Tensor | None = None
        if self.model.encoder:
            longest = max(map(len, sources))
            encoded = self.model.encode(self._pad(sources, longest))
            for layer, cache in zip(frozen.layers, self.layer_caches, strict=True):
                cache.source = tuple(x.contiguous() for x in layer.heads("cross_kv", encoded))
            whole_source = torch.stack([torch.zeros_like(lengths), lengths], dim=-1)
            self.source_mask = interval_mask(whole_source, longest, weights.dtype)
        else:
            for rows, length in self._parts(sources):
                tokens = self._pad(sources[rows], length)
                entries = self.cache.entries[rows, ..., :length, :]
                read = partial(self._read, tokens, entries)
                frozen.traces.run("read", read, [*tokens, entries], frozen.search_weights)

    @property
    def tensors(self) -> list[Tensor]:
        """All that a step reads or changes, apart from the weights."""
        source = [x for cache in self.layer_caches for x in cache.source]
        source += [] if self.source_mask is None else [self.source_mask]
        return [self.positions, self.in_target, *self.cache.tensors, *source]

    def step(self, tokens: Tensor) -> Tensor:
        """Read each beam's newest token, [B, K], and return the logits of the next, [B, K, V]."""
        self.cache.begin_step()
        inputs = self.model.attention_inputs(self.cache.mask, self.positions)
        inputs = inputs._replace(source_mask=self.source_mask)
        x = self.model.embed(tokens, self.positions, self.in_target)
        for layer, cache in zip(self.frozen.layers, self.layer_caches, strict=True):
            x = layer(x, inputs, cache)
        self.positions.add_(1).clamp_max_(self.model.context - 1)
        return self.output(self.model.decoder.finish(x)).float()

    def keep(self, moves: Moves) -> None:
        """Drop finished sentences."""
        self.cache.keep(moves)
        self.positions = moves.apply(self.positions)
        if self.source_mask is not None:
            self.source_mask = moves.apply(self.source_mask)
            for cache in self.layer_caches:
                cache.source = tuple(map(moves.apply, cache.source))

    def _parts(self, sources: Sequence[list[int]]) -> Iterator[tuple[slice, int]]:
        """Yield the runs of sources that are read together, each with its padded length."""
        if self.device.type != "cpu":
            yield slice(None), max(map(len, sources))
            return

        def padded(row: int) -> int:
            length = math.ceil(len(sources[row]) / CPU_LENGTH_MULTIPLE) * CPU_LENGTH_MULTIPLE
            return min(length, self.model.context)

        for length, group in groupby(range(len(sources)), padded):
            rows, size = list(group), max(1, CPU_READING_TOKENS // length)
            for first in rows[::size]:
                yield slice(first, min(first + size, rows[-1] + 1)), length

    def _read(self, tokens: Tokens, entries: Tensor) -> None:
        """Put some of the sources into their entries of the cache."""
        x, inputs = self.model.read(tokens)
        # Nothing reads what the last layer makes of the source.
        working = min(self.model.settings.source_layers, len(self.frozen.layers) - 1)
        for number, layer in enumerate(self.frozen.layers):
            cache = SourceCache(entries[:, number])
            if number < working:
                x = layer(x, inputs, cache)
            else:
                layer.queries_keys_values(x, inputs, cache)

    def _pad(self, sources: Sequence[list[int]], length: int) -> Tokens:
        ids = torch.tensor([s + [PAD] * (length - len(s)) for s in sources], device=self.device)
        lengths = torch.tensor([[len(s)] for s in sources], device=self.device)
        positions = torch.arange(length, device=self.device).expand_as(ids)
        end = positions + 1 if self.model.settings.causal else lengths.expand_as(ids)
        sees = torch.stack([torch.zeros_like(end), end], dim=-1)
        return Tokens(ids, positions, sees, torch.zeros_like(ids, dtype=torch.bool))
