"""Searching for any number of sentences, in batches that fit the memory."""

import math
from collections.abc import Iterator, Sequence
from typing import Annotated, NamedTuple

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field

from bgnmt.decoding.choosing import Sampling
from bgnmt.decoding.constraints import Rule
from bgnmt.decoding.cores import Cores
from bgnmt.decoding.frozen import FrozenModel
from bgnmt.decoding.search import Hypothesis, length_limit, search
from bgnmt.recipe.decode import BeamSize, LengthPenalty
from bgnmt.text.cleaning import fingerprint

# A batch holds as many sentences as fit in this much KV cache, were each to reach its length limit.
CACHE_BYTES = {"cpu": 2**29, "cuda": 2**33}
MAX_BEAMS = {"cpu": 256, "cuda": 8192}
CPU_SOURCE_TOKENS = 4096  # in a batch, with padding
MIN_SENTENCES_PER_WORKER = 2


class SearchSettings(BaseModel):
    """How to search, or with a temperature how to sample."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    n: BeamSize  # translations wanted
    beam: BeamSize
    length_penalty: LengthPenalty
    temperature: Annotated[float, Field(ge=0.001, le=100)] | None = None
    top_k: Annotated[int, Field(ge=1)] | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)] = 1


class Source(NamedTuple):
    """A sentence as search takes it."""

    tokens: list[int]  # from BOS on
    rule: Rule


def search_in_batches(
    sources: Sequence[Source], ensemble: Sequence[FrozenModel], settings: SearchSettings
) -> list[list[Hypothesis]]:
    """Return each source's hypotheses, best first."""
    context = min(frozen.model.context for frozen in ensemble)
    results: list[list[Hypothesis]] = [[] for _ in sources]

    def run(batch: list[int]) -> None:
        tokens, rules = zip(*(sources[number] for number in batch), strict=True)
        sampling = _sampling(tokens, settings, context)
        found = search(
            ensemble, tokens, settings.beam, settings.length_penalty, sampling, rules, settings.n
        )
        for number, hypotheses in zip(batch, found, strict=True):
            results[number] = hypotheses

    lengths = [len(source.tokens) for source in sources]
    cores = Cores(ensemble[0].vocabulary.device, len(sources) // MIN_SENTENCES_PER_WORKER)
    cores.for_each(run, list(_batches(ensemble, lengths, settings.beam, context, cores.workers)))
    return results


def _batches(
    ensemble: Sequence[FrozenModel], lengths: list[int], beam: int, context: int, workers: int
) -> Iterator[list[int]]:
    """Group sentences of like length, so that they have little padding and end together."""
    weights = ensemble[0].model.embedding
    shapes = [frozen.model.settings for frozen in ensemble]
    token_bytes = sum(2 * shape.layers * shape.width for shape in shapes) * weights.element_size()
    free_bytes = torch.cuda.mem_get_info(weights.device)[0] if weights.is_cuda else math.inf
    most_tokens = int(min(free_bytes / 3, CACHE_BYTES[weights.device.type])) // token_bytes
    most_read = CPU_SOURCE_TOKENS if weights.is_cpu else math.inf
    most_read = min(most_read, sum(lengths) / workers) if workers > 1 else most_read
    order = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    first = 0
    while first < len(order):
        longest = lengths[order[first]]
        tokens = longest + beam * min(length_limit(longest, 2**30), context)
        sizes = most_tokens // tokens, MAX_BEAMS[weights.device.type] // beam, most_read / longest
        size = max(1, math.ceil(min(sizes)))
        yield order[first : first + size]
        first += size


def _sampling(
    sources: Sequence[list[int]], settings: SearchSettings, context: int
) -> Sampling | None:
    """Draw each sentence's random numbers from the seed and that sentence alone."""
    if settings.temperature is None:
        return None
    generators = (np.random.default_rng(fingerprint(f"{settings.seed} {s}")) for s in sources)
    draws = np.stack([rng.random(context, dtype=np.float32) for rng in generators])
    return Sampling(torch.from_numpy(draws), settings.temperature, settings.top_k, settings.top_p)
