"""Beam search, of which greedy search and sampling are the cases with one beam.

Shapes: B sentences still being translated, K beams, T tokens at most, V tokens to choose among.

Each sentence has its own length limit and its own end, so its batch does not affect its result.
A step only changes tensors in place, and reads nothing back. So a GPU can replay it as a graph,
and is waited for only now and then, to see which sentences are done.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from bgnmt.decoding.cache import Moves
from bgnmt.decoding.choosing import Sampling, likeliest, sample
from bgnmt.decoding.constraints import Constraints, Rule
from bgnmt.decoding.decoder import Decoder
from bgnmt.decoding.frozen import FrozenModel
from bgnmt.decoding.graphs import GraphedStep, using
from bgnmt.model.attention import without_cudnn_attention
from bgnmt.model.layers import take
from bgnmt.text.tokenizers import EOS, PAD, SEP

STEPS_BETWEEN_CHECKS = {"cpu": 1, "cuda": 8}
MIN_GPU_BEAMS = 512  # a GPU takes as long for fewer, so such a batch is not worth shrinking
LOWEST_SCORE = -1e30
# The tensors of `BeamSearch` that have a row for each sentence.
BY_SENTENCE: tuple[str, ...] = ("limits", "draws", "history", "totals", "done")
BY_SENTENCE += ("ended_history", "ended_totals", "ended_scores")


class Hypothesis(NamedTuple):
    """One translation of a sentence, as tokens."""

    tokens: list[int]  # without EOS
    log_probability: float
    length: int  # with EOS
    complete: bool  # False if it met the length limit before EOS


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
    wanted: int | None = None,
) -> list[list[Hypothesis]]:
    """Return each source's hypotheses, best first. Several models are averaged.

    Search goes on until `wanted` of them have ended, by default as many as there are beams.
    """
    with using(ensemble[0].vocabulary.device):
        state = BeamSearch(ensemble, sources, beam, length_penalty, sampling, rules, wanted or beam)
        state.run()
    return state.results


class BeamSearch:
    """The beams of a batch, and the best hypotheses that have ended."""

    def __init__(
        self,
        ensemble: Sequence[FrozenModel],
        sources: Sequence[list[int]],
        beam: int,
        length_penalty: float,
        sampling: Sampling | None,
        rules: Sequence[Rule] | None,
        wanted: int,
    ) -> None:
        context = min(frozen.model.context for frozen in ensemble)
        limits = [length_limit(len(source), context) for source in sources]
        self.beam, self.length_penalty, self.sampling = beam, length_penalty, sampling
        self.wanted, self.vocabulary = wanted, ensemble[0].vocabulary
        size, steps, device = len(sources), max(limits), self.vocabulary.device
        self.decoders = [Decoder(frozen, sources, beam, steps) for frozen in ensemble]
        self.constraints = Constraints(rules or [Rule()] * size, self.vocabulary)
        self.sentences = list(range(size))  # the one in each row of the batch
        self.results: list[list[Hypothesis]] = [[] for _ in sources]

        self.length = torch.ones(1, dtype=torch.int64, device=device)  # with the coming token
        self.limits = torch.tensor(limits, device=device)[:, None]
        self.draws = (sampling.draws if sampling else torch.empty(size, 0)).to(device, copy=True)
        self.history = torch.full((size, beam, 1 + steps), PAD, device=device)  # [B, K, 1 + T]
        self.history[..., 0] = SEP
        self.totals = torch.full((size, beam), -math.inf, device=device)  # log-probabilities
        self.ended_history = self.history.clone()
        self.ended_totals, self.ended_scores = self.totals.clone(), self.totals.clone()
        self.totals[:, 0] = 0  # the beams start out alike, so only one of them is alive
        self.done = torch.zeros(size, 1, dtype=torch.bool, device=device)

    def run(self) -> None:
        """Search until every sentence is done."""
        device = self.history.device.type
        graphed, steps_left = GraphedStep(self.step), self.history.shape[-1] - 1
        while self.sentences:
            steps = min(steps_left, STEPS_BETWEEN_CHECKS[device])
            for decoder in self.decoders:
                decoder.cache.reserve(steps)
            for _ in range(steps):
                if device == "cuda":
                    graphed((len(self.sentences), *(d.cache.window for d in self.decoders)))
                else:
                    self._traced_step()
            steps_left -= steps
            self.retire(at_end=not steps_left)

    def _traced_step(self) -> None:
        first, *others = ensemble = [decoder.frozen for decoder in self.decoders]
        rules = self.constraints.any_named, self.constraints.any_no_repeats
        sampling = self.sampling and self.sampling._replace(draws=None)  # type: ignore[arg-type]
        kind = (*others, self.beam, self.wanted, self.length_penalty, sampling, rules)
        tensors = [self.length, *(getattr(self, name) for name in BY_SENTENCE)]
        tensors += self.constraints.tensors
        tensors += [x for decoder in self.decoders for x in decoder.tensors]
        first.traces.run(
            kind,
            self.step,
            tensors,
            lambda: [w for each in ensemble for w in each.search_weights()],
        )

    def step(self) -> None:
        """Add a token to each beam."""
        beam, place = self.beam, self.length - 1
        newest = self.history.index_select(-1, place)[..., 0]
        log_p = _average([decoder.step(newest) for decoder in self.decoders])
        self.constraints.apply(log_p, self.history, self.length, self.limits)
        if self.sampling:
            gains, choices = sample(log_p, self.draws.index_select(1, place)[:, 0], self.sampling)
        else:
            gains, choices = likeliest(log_p, 1 if beam == 1 else beam + 1)

        # Among the best K continuations, those with EOS end. The best K without it go on.
        totals = (self.totals[..., None] + gains).flatten(1)
        totals, order = totals.sort(descending=True, stable=True)
        parents = order // gains.shape[-1]
        tokens = self.vocabulary.take(choices.flatten(1).gather(1, order))
        self._end(parents[:, :beam], tokens[:, :beam], totals[:, :beam])
        totals, order = totals.masked_fill(tokens == EOS, -math.inf).topk(beam)
        parents = parents.gather(1, order)
        self.history.copy_(self._continued(parents, tokens.gather(1, order)))
        if beam > 1:
            for decoder in self.decoders:
                decoder.cache.reorder(parents)

        # A sentence is done when enough hypotheses have ended, and no beam is better so far.
        has_enough = self.ended_scores[:, self.wanted - 1, None] > -math.inf
        is_beaten = self.ended_scores[:, :1] >= self._scores(totals[:, :1])
        self.done |= (has_enough & is_beaten) | (self.length >= self.limits)
        self.totals.copy_(totals)
        self.length += 1

    def _end(self, parents: Tensor, tokens: Tensor, totals: Tensor) -> None:
        """Keep the best K of the hypotheses that end now or have ended before."""
        ends = (tokens == EOS) & (totals > -math.inf)
        has_none = (self.ended_scores[:, :1] == -math.inf) & ~ends.any(1, keepdim=True)
        is_cut_short = has_none & (self.length == self.limits)
        ends[:, :1].logical_or_(is_cut_short)
        # Even a beam that the rules have made impossible must end somehow.
        scores = self._scores(totals).nan_to_num(nan=LOWEST_SCORE, neginf=LOWEST_SCORE)
        scores = scores.masked_fill(~ends | self.done, -math.inf)
        scores, best = torch.cat([self.ended_scores, scores], 1).sort(descending=True, stable=True)
        best = best[:, : self.beam]
        self.ended_scores.copy_(scores[:, : self.beam])
        self.ended_totals.copy_(torch.cat([self.ended_totals, totals], 1).gather(1, best))
        histories = torch.cat([self.ended_history, self._continued(parents, tokens)], 1)
        self.ended_history.copy_(take(histories, best))

    def _continued(self, parents: Tensor, tokens: Tensor) -> Tensor:
        return take(self.history, parents).index_copy_(-1, self.length, tokens[..., None])

    def _scores(self, totals: Tensor) -> Tensor:
        return totals / self.length.float() ** self.length_penalty

    def retire(self, at_end: bool) -> None:
        """Note the results of the sentences that are done, and take those off the batch."""
        is_done = [True] * len(self.done) if at_end else self.done[:, 0].tolist()
        done = [row for row in range(len(is_done)) if is_done[row]]
        stay = len(is_done) - len(done)
        # On a GPU, another shape needs another graph.
        is_worth_a_graph = stay <= len(done) and len(is_done) * self.beam >= MIN_GPU_BEAMS
        if not done or (self.done.is_cuda and stay and not is_worth_a_graph):
            return
        ended = (
            x[done].tolist() for x in (self.ended_history, self.ended_totals, self.ended_scores)
        )
        for row, *found in zip(done, *ended, strict=True):
            self.results[self.sentences[row]] = [
                _hypothesis(tokens, total)
                for tokens, total, rating in zip(*found, strict=True)
                if rating > -math.inf
            ]

        holes = [row for row in done if row < stay]
        movers = [row for row in range(stay, len(is_done)) if not is_done[row]]
        for hole, mover in zip(holes, movers, strict=True):
            self.sentences[hole] = self.sentences[mover]
        del self.sentences[stay:]
        if stay:
            moves = Moves(stay, self.length.new_tensor(holes), self.length.new_tensor(movers))
            for name in BY_SENTENCE:
                setattr(self, name, moves.apply(getattr(self, name)))
            self.constraints.keep(moves)
            for decoder in self.decoders:
                decoder.keep(moves)


def _hypothesis(history: list[int], log_probability: float) -> Hypothesis:
    tokens = [token for token in history[1:] if token != PAD]
    if tokens[-1:] == [EOS]:
        return Hypothesis(tokens[:-1], log_probability, len(tokens), True)
    return Hypothesis(tokens, log_probability, len(tokens), False)


def average_log_probabilities(each: Sequence[Tensor]) -> Tensor:
    """Return the logarithm of the mean probability, which is how an ensemble votes."""
    return each[0] if len(each) == 1 else torch.stack(list(each)).logsumexp(0) - math.log(len(each))


def _average(logits: list[Tensor]) -> Tensor:
    return average_log_probabilities([torch.log_softmax(x, -1, out=x) for x in logits])
