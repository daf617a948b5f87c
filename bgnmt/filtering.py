"""`filter`: letting models judge which pairs of a noisy corpus are worth training on.

A pair's score is how much its source helps a model to predict its target, beyond what an unrelated
source would: the pointwise mutual information, per token. The probability alone would not do,
since it is high for any commonplace target, and low for a rare but true one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bgnmt.corpora.inputs import Corpus
from bgnmt.corpora.lengths import unusualness
from bgnmt.corpora.selection import Reason, Selection
from bgnmt.corpora.tables import Pair
from bgnmt.data.packing import join_pair
from bgnmt.decoding.frozen import FrozenModel
from bgnmt.decoding.scoring import token_log_probabilities
from bgnmt.errors import UserError
from bgnmt.progress import Progress
from bgnmt.text.languages import identify, is_language
from bgnmt.translating.translator import Translator

MIN_PAIRS = 50
SAMPLE_PAIRS = 2000
HARM_OF_NOISE = 4  # it is worth losing this many good pairs to be rid of one unrelated pair

# A pair is incomplete if its ratio of lengths is this many standard deviations from the usual,
VERY_UNUSUAL = 3.5
# or this many, while a model thinks it unlikely that the sentence ends where it does.
UNUSUAL, UNLIKELY_END = 2, math.log(0.05)

# A sentence's language is often guessed wrongly, so a guess counts only against a weak pair.
WEAK_SHARE, MIN_LANGUAGE_BYTES = 0.2, 30


@dataclass
class Scorer:
    """Scores pairs with one model, in one direction."""

    translator: Translator
    backwards: bool  # whether it translates the pairs' targets into their sources
    into: str  # the language that it translates into
    sample: Sequence[Pair]  # where unrelated sources come from

    def __post_init__(self) -> None:
        self.ensemble = [FrozenModel(model) for model in self.translator.models]
        sources = {source for source, _ in self._oriented(self.sample)}
        self.unrelated = sorted(sources, key=lambda source: (len(source), source))
        self.lengths = [len(source) for source in self.unrelated]

    def __call__(self, pairs: Sequence[Pair]) -> np.ndarray:
        """Return each pair's score, and the log-probability that its target ends where it does."""
        pairs = self._oriented(pairs)
        actual = self._log_probabilities(pairs)
        baseline = self._log_probabilities([(self._another(s), t) for s, t in pairs])
        scores = [a.mean() - b.mean() for a, b in zip(actual, baseline, strict=True)]
        return np.array([scores, [tokens[-1] for tokens in actual]])

    def _oriented(self, pairs: Sequence[Pair]) -> list[Pair]:
        return [pair[::-1] if self.backwards else pair for pair in pairs]

    def _another(self, source: str) -> str:
        """Return another source of about the same length."""
        place = min(int(np.searchsorted(self.lengths, len(source))), len(self.lengths) - 1)
        if self.unrelated[place] == source:
            place = place - 1 if place > 0 else 1
        return self.unrelated[place]

    def _log_probabilities(self, pairs: Sequence[Pair]) -> list[np.ndarray]:
        """Of a pair that is too long for the model, score the start of each side."""
        tokenizer, joined = self.translator.tokenizer, []
        tag = tokenizer.tag(self.into)
        room = self.translator.context - len(join_pair(tag, []))
        for pair in pairs:
            source, target = map(tokenizer.encode, pair)
            target = target[: max(room // 2, room - len(source))]
            joined.append(join_pair(tag + source[: room - len(target)], target))
        found = {n: target for n, _, target in token_log_probabilities(self.ensemble, joined)}
        return [found[n] for n in range(len(joined))]


def filter_pairs(
    translators: Sequence[Translator], corpora: Sequence[Corpus], scratch: Path, keep: float | None
) -> Selection:
    """Drop what `prepare` would, and then what the models find wrong.

    With `keep`, drop the lowest scores too, until at most that share of all pairs is left.
    """
    settings = translators[0].recipe.data.model_copy(update={"filter": True})
    languages = corpora[0].language_pair(settings)
    if any(corpus.language_pair(settings) != languages for corpus in corpora):
        raise UserError("The corpora are in different languages. Filter each on its own.")
    uses = _uses(translators, languages)
    selection = Selection(corpora, settings, scratch)
    scored = selection.keep
    sample = list(selection.pairs(every=max(1, int(scored.sum()) // SAMPLE_PAIRS)))
    if any(len({each[side] for each in sample}) < MIN_PAIRS for side in (0, 1)):
        raise UserError(f"Filtering needs at least {MIN_PAIRS} different pairs to compare.")
    scorers = [Scorer(*use, sample[::2]) for use in uses]

    scores, ends = np.zeros((2, len(scored)), np.float32)
    with Progress("Scoring", "pairs", int(scored.sum())) as progress:
        for chunk, span in selection.chunk_spans():
            if pairs := chunk.pairs(chunk.keep):
                verdicts = np.stack([scorer(pairs) for scorer in scorers])
                scores[span][chunk.keep] = verdicts[:, 0].mean(axis=0)
                ends[span][chunk.keep] = verdicts[:, 1].min(axis=0)
                progress.advance(len(pairs))
    noise = np.mean([scorer(_misaligned(sample[1::2]))[0] for scorer in scorers], axis=0)
    related = scored & (scores > noise_threshold(scores[scored], noise))

    weak = scores < np.quantile(scores[related], WEAK_SHARE) if related.any() else scored
    _drop_other_languages(selection, scored & weak, languages)
    for span in selection.spans.values():
        odd = unusualness(selection.lengths[span], related[span])
        incomplete = (odd > VERY_UNUSUAL) | ((odd > UNUSUAL) & (ends[span] < UNLIKELY_END))
        selection.drop(Reason.INCOMPLETE, related[span] & incomplete, span)
    selection.drop(Reason.UNRELATED, ~related)
    if keep is not None:
        best_first = np.flatnonzero(selection.keep)[np.argsort(-scores[selection.keep])]
        selection.reasons[best_first[round(keep * len(scores)) :]] = Reason.RANKED_LOW
    return selection


def _uses(models: Sequence[Translator], languages: Pair) -> list[tuple[Translator, bool, str]]:
    """Return each model with each direction between these languages that it knows."""
    uses = []
    for translator in models:
        known = [d for d in translator.recipe.data.directions if set(d) == set(languages)]
        if not known:
            model = translator.folders[0].path
            raise UserError(f"{model} does not translate between {' and '.join(languages)}.")
        uses += [(translator, direction != languages, direction[1]) for direction in known]
    return uses


def _misaligned(pairs: Sequence[Pair]) -> list[Pair]:
    """Give each source the target of another that is about as long."""
    sources, targets = zip(*sorted(pairs, key=lambda pair: len(pair[0])), strict=True)
    return list(zip(sources[1:], targets, strict=False))


def noise_threshold(scores: np.ndarray, noise: np.ndarray) -> float:
    """Return the score up to which to drop, given the scores of pairs that are known to be noise.

    Hardly any true pair scores below the median of noise. So those that do are half of the
    corpus's noise, and a clean corpus loses next to nothing.
    """
    noise_share = min(1, 2 * float(np.mean(scores < np.median(noise))))
    candidates = np.array([-np.inf, *np.sort(noise)])
    noise_dropped = noise_share * np.linspace(0, 1, len(candidates))
    all_dropped = np.searchsorted(np.sort(scores), candidates, side="right") / len(scores)
    gain = HARM_OF_NOISE * noise_dropped - (all_dropped - noise_dropped)
    return float(candidates[gain.argmax()])


def _drop_other_languages(selection: Selection, suspects: np.ndarray, languages: Pair) -> None:
    for chunk, span in selection.chunk_spans():
        wrong = suspects[span].copy()
        wrong[suspects[span]] = [
            any(
                is_language(identify(text, MIN_LANGUAGE_BYTES), language) is False
                for text, language in zip(pair, languages, strict=True)
            )
            for pair in chunk.pairs(suspects[span])
        ]
        selection.drop(Reason.WRONG_LANGUAGE, wrong, span)
