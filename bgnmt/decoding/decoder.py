"""Running a model one token at a time, with a cache that beams share.

Shapes: B sentences, K beams, C slots in the cache, H heads, d head size, V vocabulary.

A sentence has one cache. Its source comes first, and each step adds one slot for each beam. A mask
says which slots each beam may see: the source and its own ancestors. So the source is stored once,
and reordering the beams moves rows of the mask but no keys or values.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from bgnmt.data.batch import Batch, Tokens
from bgnmt.decoding.frozen import freeze
from bgnmt.model.attention import interval_mask
from bgnmt.model.layers import AttentionInputs
from bgnmt.model.linear import Linear
from bgnmt.model.transformer import Transformer
from bgnmt.text.tokenizers import PAD

CPU_READING_TOKENS = 512  # sources are read in parts that fit the processor's cache
SCORED_TOKENS = {"cpu": 128, "cuda": 4096}  # the most whose logits are held at once


class Network:
    """A model with its decoder's layers laid out for search."""

    def __init__(self, model: Transformer, int8: bool = False) -> None:
        self.model = model
        self.output = freeze(Linear(model.output), int8)
        self.layers = [
            replace(layer, linear={name: freeze(f, int8) for name, f in layer.linear.items()})
            for layer in model.decoder.layers()
        ]

    def label_log_probabilities(self, batch: Batch) -> Tensor:
        """Return the log-probability of each label of a batch, at the precision of search."""

        def decoder(x: Tensor, inputs: AttentionInputs) -> Tensor:
            for layer in self.layers:
                x = layer(x, inputs)
            return self.model.decoder.finish(x)

        batch = batch.to(self.model.embedding.device)
        labels = batch.labels[batch.weights > 0]
        states = self.model.states(batch, decoder=decoder)[0, : len(labels)]
        size = SCORED_TOKENS[states.device.type]
        return torch.cat(
            [
                self.output(part).float().log_softmax(-1).gather(-1, wanted[:, None])[:, 0]
                for part, wanted in zip(states.split(size), labels.split(size), strict=True)
            ]
        )


class LayerCache:
    def __init__(self, slots: Tensor, used: int) -> None:
        self.slots = slots  # [2, B, H, C, d]: keys, then values
        self.used = used
        self.source: tuple[Tensor, ...] = ()

    def extend(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        start, self.used = self.used, self.used + keys.shape[2]
        all_keys, all_values = self.slots[:, :, :, : self.used].unbind()
        all_keys[:, :, start:], all_values[:, :, start:] = keys, values
        return all_keys, all_values

    def keep(self, stay: int, holes: Tensor, movers: Tensor) -> None:
        self.slots[:, holes, :, : self.used] = self.slots[:, movers, :, : self.used]
        self.slots = self.slots[:, :stay]
        self.source = tuple(shrink(part, stay, holes, movers) for part in self.source)


class Decoder:
    """One model's state while it translates a batch of sources, each of which starts with BOS."""

    def __init__(
        self, network: Network, sources: Sequence[list[int]], beam: int, steps: int
    ) -> None:
        self.network, self.model = network, network.model
        settings, like = self.model.settings, self.model.embedding
        lengths = torch.tensor([[len(source)] for source in sources], device=like.device)
        longest = max(map(len, sources))
        prefix = 0 if self.model.encoder else longest
        slots = -(-(prefix + steps * beam) // 16) * 16  # a GPU copies a mask that is not aligned
        shape = (2, len(sources), settings.heads, slots, settings.width // settings.heads)
        self.caches = [LayerCache(like.new_empty(shape), prefix) for _ in network.layers]
        self.own_slot = torch.eye(beam, dtype=like.dtype, device=like.device).log()

        whole_source = torch.stack([torch.zeros_like(lengths), lengths], dim=-1)
        if self.model.encoder:
            encoded = self.model.encode(_pad(sources, settings.causal, like.device))
            for layer, cache in zip(network.layers, self.caches, strict=True):
                cache.source = tuple(x.contiguous() for x in layer.heads("cross_kv", encoded))
            self.source_mask: Tensor | None = interval_mask(whole_source, longest, like.dtype)
            self.mask = like.new_empty(len(sources), 1, beam, slots)
            self.positions = torch.zeros_like(lengths)
        else:
            size = max(1, CPU_READING_TOKENS // longest) if like.is_cpu else len(sources)
            for first in range(0, len(sources), size):
                self._read(sources[first : first + size], slice(first, first + size))
            self.source_mask = None
            self.mask = interval_mask(whole_source.expand(-1, beam, -1), slots, like.dtype)
            self.positions = lengths

    def _read(self, sources: Sequence[list[int]], rows: slice) -> None:
        """Put some of the sources into the caches."""
        x, view = self.model.read(_pad(sources, self.model.settings.causal, self.own_slot.device))
        for layer, cache in zip(self.network.layers, self.caches, strict=True):
            part = LayerCache(cache.slots[:, rows], 0)
            part.slots[:, :, :, x.shape[1] : cache.used] = 0  # a mask does not hide a stray NaN
            if layer is self.network.layers[-1]:
                layer.remember(x, view, part)
            else:
                x = layer(x, view, part)

    def step(self, tokens: Tensor) -> Tensor:
        """Read each beam's newest token, [B, K], and return the logits of the next, [B, K, V]."""
        used = self.caches[0].used
        mask = self.mask[..., : used + tokens.shape[1]]
        mask[..., used:] = self.own_slot
        view = AttentionInputs(mask, self.model.rotation(self.positions), None, self.source_mask)
        x = self.model.embed(tokens, self.positions)
        for layer, cache in zip(self.network.layers, self.caches, strict=True):
            x = layer(x, view, cache)
        self.positions = (self.positions + 1).clamp_(max=self.model.context - 1)
        return self.network.output(self.model.decoder.finish(x)).float()

    def reorder(self, parents: Tensor) -> None:
        """Let each beam continue from the beam that `parents`, [B, K], names."""
        self.mask = self.mask.gather(2, parents[:, None, :, None].expand_as(self.mask))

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
    return Tokens(ids, positions, torch.stack([torch.zeros_like(end), end], dim=-1))
