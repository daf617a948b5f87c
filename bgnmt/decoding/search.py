"""Beam search, of which greedy search and sampling are the cases with one beam.

Shapes: B sentences still being translated, K beams, V tokens in the vocabulary.

Each sentence has its own length limit and its own end, so its batch does not affect its result.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from bgnmt.decoding.constraints import Constraints, Rule
from bgnmt.decoding.decoder import Decoder, shrink
from bgnmt.decoding.frozen import FrozenModel
from bgnmt.model.attention import without_cudnn_attention
from bgnmt.text.tokenizers import EOS, SEP

TOP_GROUP = 64  # tokens


class Hypothesis(NamedTuple):
    """One translation of a sentence, as tokens."""

    tokens: list[int]  # without EOS
    log_probability: float
    length: int  # with EOS
    complete: bool  # False if it met the length limit before EOS


class Sampling(NamedTuple):
    """How to draw tokens at random, in place of taking the best."""

    draws: Tensor  # [B, steps] uniform numbers, one for each token to be chosen
    temperature: float
    top_k: int | None = None  # draw among this many likeliest tokens
    top_p: float | None = None  # and among the fewest of those that hold this much probability


def score(log_probability: float, length: int, length_penalty: float) -> float:
    """Return what translations are ranked by."""
    return log_probability / max(1, length) ** length_penalty


def length_limit(source_tokens: int, context: int) -> int:
    """Return the most tokens, with EOS, that may follow a source of this length, with BOS."""
    return min(2 * source_tokens + 12, context - source_tokens - 1)


@torch.inference_mode()
@without_cudnn_attention()
def search(
    ensemble: Sequence[FrozenModel],
    sources: Sequence[list[int]],
    beam: int,
    length_penalty: float,
    sampling: Sampling | None = None,
    rules: Sequence[Rule] | None = None,
) -> list[list[Hypothesis]]:
    """Return each source's hypotheses, best first. Several models are averaged."""
    context = min(frozen.model.context for frozen in ensemble)
    limits = [length_limit(len(source), context) for source in sources]
    decoders = [Decoder(frozen, sources, beam, max(limits)) for frozen in ensemble]
    device = ensemble[0].model.embedding.device
    results = Results(limits, beam, length_penalty)

    history = torch.full((len(sources), beam, 1), SEP, device=device)
    totals = torch.full((len(sources), beam), -math.inf, device=device)
    totals[:, 0] = 0  # the beams start out alike, so only one of them is alive
    constraints = Constraints(rules or [Rule()] * len(sources), limits, device)

    for step in range(max(limits)):
        log_p = _average([decoder.step(history[..., -1]) for decoder in decoders])
        constraints.apply(log_p, history, results.active)
        if sampling:
            draws = sampling.draws[results.active, step].to(device)
            gains, tokens = _sample(log_p, draws, sampling)
        else:
            gains, tokens = _top(log_p, 1 if beam == 1 else beam + 1)

        # Among the best K continuations, those with EOS end. The best K without it go on.
        totals, order = (totals[..., None] + gains).flatten(1).sort(descending=True, stable=True)
        parents, tokens = order // gains.shape[-1], tokens.flatten(1).gather(1, order)
        results.add_ended(history, parents[:, :beam], tokens[:, :beam], totals[:, :beam])
        totals, order = totals.masked_fill(tokens == EOS, -math.inf).topk(beam)
        parents, tokens = parents.gather(1, order), tokens.gather(1, order)
        history = torch.cat([history.take_along_dim(parents[..., None], 1), tokens[..., None]], -1)
        if beam > 1:
            for decoder in decoders:
                decoder.reorder(parents)

        if moves := results.retire(history, totals):
            if not results.active:
                break
            history, totals = shrink(history, *moves), shrink(totals, *moves)
            for decoder in decoders:
                decoder.keep(*moves)
    return results.ranked()


class Results:
    """Collects the hypotheses that have ended, and decides when a sentence is done."""

    def __init__(self, limits: list[int], beam: int, length_penalty: float) -> None:
        self.limits, self.beam, self.length_penalty = limits, beam, length_penalty
        self.active = list(range(len(limits)))  # the sentence in each row of the batch
        self.found: list[list[Hypothesis]] = [[] for _ in limits]

    def add_ended(self, history: Tensor, parents: Tensor, tokens: Tensor, totals: Tensor) -> None:
        """Keep the beams whose next token is EOS."""
        rows, ranks = ((tokens == EOS) & totals.isfinite()).nonzero(as_tuple=True)
        if len(rows):
            texts = history[rows, parents[rows, ranks], 1:].tolist()
            for row, text, total in zip(
                rows.tolist(), texts, totals[rows, ranks].tolist(), strict=True
            ):
                self.found[self.active[row]].append(Hypothesis(text, total, len(text) + 1, True))

    def retire(self, history: Tensor, totals: Tensor) -> tuple[int, Tensor, Tensor] | None:
        """Take the sentences that are done off the batch, and return the moves for `shrink`."""
        length, done = history.shape[-1] - 1, set()
        for row, (sentence, best) in enumerate(
            zip(self.active, totals[:, 0].tolist(), strict=True)
        ):
            found = self.found[sentence]
            if length >= self.limits[sentence]:
                if not found:
                    found.append(Hypothesis(history[row, 0, 1:].tolist(), best, length, False))
                done.add(row)
            elif len(found) >= self.beam and max(map(self._score, found)) >= score(
                best, length, self.length_penalty
            ):
                done.add(row)
        if not done:
            return None
        stay = len(self.active) - len(done)
        holes = sorted(row for row in done if row < stay)
        movers = [row for row in range(stay, len(self.active)) if row not in done]
        for hole, mover in zip(holes, movers, strict=True):
            self.active[hole] = self.active[mover]
        del self.active[stay:]
        return stay, history.new_tensor(holes), history.new_tensor(movers)

    def ranked(self) -> list[list[Hypothesis]]:
        """Return each sentence's best hypotheses."""
        return [sorted(found, key=self._score, reverse=True)[: self.beam] for found in self.found]

    def _score(self, hypothesis: Hypothesis) -> float:
        return score(hypothesis.log_probability, hypothesis.length, self.length_penalty)


def average_log_probabilities(each: Sequence[Tensor]) -> Tensor:
    """Return the logarithm of the mean probability, which is how an ensemble votes."""
    return each[0] if len(each) == 1 else torch.stack(list(each)).logsumexp(0) - math.log(len(each))


def _average(logits: list[Tensor]) -> Tensor:
    return average_log_probabilities([torch.log_softmax(x, -1, out=x) for x in logits])


def _top(log_p: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the `count` likeliest tokens' log-probabilities, and those tokens.

    On a CPU `topk` is far slower than `amax`, so it searches only the groups with the best maxima.
    """
    size = log_p.shape[-1]
    if not log_p.is_cpu or size % TOP_GROUP or size < 4 * count * TOP_GROUP:
        values, tokens = log_p.topk(min(count, size))
        return values, tokens
    grouped = log_p.unflatten(-1, (-1, TOP_GROUP))
    groups = grouped.amax(-1).topk(count).indices
    values, places = grouped.take_along_dim(groups[..., None], -2).flatten(-2).topk(count)
    return values, groups.gather(-1, places // TOP_GROUP) * TOP_GROUP + places % TOP_GROUP


def _sample(log_p: Tensor, draws: Tensor, sampling: Sampling) -> tuple[Tensor, Tensor]:
    """Return a token for each sentence, and its log-probability under the model itself."""
    candidates = None
    if sampling.top_k or sampling.top_p:
        log_p, candidates = _top(log_p, sampling.top_k or log_p.shape[-1])
    probabilities = (log_p / sampling.temperature).softmax(-1)
    if sampling.top_p:
        held_by_likelier = probabilities.cumsum(-1) - probabilities
        probabilities.masked_fill_(held_by_likelier >= sampling.top_p, 0)
    cumulative = probabilities.cumsum(-1)
    chosen = torch.searchsorted(cumulative, (1 - draws)[:, None, None] * cumulative[..., -1:])
    return log_p.gather(-1, chosen), chosen if candidates is None else candidates.gather(-1, chosen)
