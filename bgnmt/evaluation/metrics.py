"""BLEU and chrF by sacreBLEU, and the measures that come from log-probabilities."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sacrebleu.metrics import BLEU, CHRF

from bgnmt.errors import UserError
from bgnmt.text.sentences import split_sentences

Lines = Sequence[str]

RESAMPLES = 1000


class _FloatScores:
    """sacreBLEU's bootstrap fails on its own mix of number types when some resamples score 0."""

    def _compute_score_from_stats(self, stats: Any) -> Any:
        result = super()._compute_score_from_stats(stats)  # type: ignore[misc]
        result.score = float(result.score)
        return result


class Bleu(_FloatScores, BLEU):
    pass


class Chrf(_FloatScores, CHRF):
    pass


def check_lengths(hypotheses: Lines, references: Sequence[Lines]) -> None:
    """sacreBLEU's own functions would score lists of different lengths without a word."""
    if not hypotheses:
        raise UserError("There is no text to score.")
    for reference in references:
        if len(reference) != len(hypotheses):
            raise UserError(
                f"There are {len(hypotheses)} hypotheses and {len(reference)} references."
            )


def corpus_scores(
    hypotheses: Lines, references: Sequence[Lines], confidence: bool = False
) -> dict[str, float | str]:
    """Return BLEU and chrF, and on request the half-widths of their 95% confidence intervals."""
    check_lengths(hypotheses, references)
    scores: dict[str, float | str] = {}
    metrics: dict[str, Bleu | Chrf] = {"bleu": Bleu(force=True), "chrf": Chrf()}
    for (name, metric), signature in zip(
        metrics.items(), ["signature", "chrf_signature"], strict=True
    ):
        result = metric.corpus_score(hypotheses, references, RESAMPLES if confidence else 1)
        scores[name] = result.score
        if confidence:
            scores[f"{name}_confidence"] = float(result._ci)
        scores[signature] = str(metric.get_signature())
    return scores


def nltk_bleu(hypotheses: Lines, references: Sequence[Lines]) -> float:
    """Return the BLEU of the published baseline: NLTK's `corpus_bleu` over `word_tokenize`."""
    try:
        from nltk import word_tokenize
        from nltk.translate.bleu_score import corpus_bleu
    except ImportError:
        raise UserError("NLTK's BLEU needs NLTK: pip install nltk") from None

    def words(line: str) -> list[str]:
        # Our sentence splitter stands in for NLTK's Punkt, which would need a download.
        return [
            w for part in split_sentences(line) for w in word_tokenize(part, preserve_line=True)
        ]

    check_lengths(hypotheses, references)
    by_line = [list(map(words, line)) for line in zip(*references, strict=True)]
    return 100 * corpus_bleu(by_line, list(map(words, hypotheses)))


class Likelihood(NamedTuple):
    """Sums over pairs. They add up, so each rank can work out a part."""

    target_nats: float = 0.0
    target_tokens: int = 0
    characters: int = 0
    sequence_nats: float = 0.0
    sequence_tokens: int = 0

    @classmethod
    def of(
        cls, scores: Iterable[tuple[float, int, float | None, int] | None], targets: Lines
    ) -> "Likelihood":
        """Add up the results of `Translator.score`."""
        parts = []
        for score, target in zip(scores, targets, strict=True):
            if score is not None:
                log_p, tokens, source_log_p, source_tokens = score
                whole = (
                    (0.0, 0)
                    if source_log_p is None
                    else (-log_p - source_log_p, tokens + source_tokens)
                )
                parts.append(cls(-log_p, tokens, len(target) + 1, *whole))
        return cls.total(parts)

    @classmethod
    def total(cls, parts: Iterable["Likelihood"]) -> "Likelihood":
        return cls(*map(sum, zip(*parts, strict=True)))

    def measures(self) -> dict[str, float]:
        measures = {}
        if self.target_tokens:
            measures["perplexity"] = _perplexity(self.target_nats, self.target_tokens)
            measures["bits_per_character"] = self.target_nats / math.log(2) / self.characters
        if self.sequence_tokens:
            measures["sequence_perplexity"] = _perplexity(self.sequence_nats, self.sequence_tokens)
        return measures


def _perplexity(nats: float, tokens: int) -> float:
    return math.exp(min(nats / tokens, 100))  # a diverged model must not overflow
