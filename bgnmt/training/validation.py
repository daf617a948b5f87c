"""Scoring the model on the validation pairs, of which each rank takes a part."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from torch import Tensor

from bgnmt.errors import UserError
from bgnmt.evaluation.metrics import Likelihood, corpus_scores
from bgnmt.model.transformer import Transformer
from bgnmt.recipe import Recipe
from bgnmt.runs.inputs import ValidationText
from bgnmt.text.tokenizers import Tokenizer
from bgnmt.training.ranks import Ranks
from bgnmt.translating.translator import Translator

SAMPLES = 5

Scores = dict[str, float]


class Validation(NamedTuple):
    """The result of a validation. It is the same on every rank."""

    scores: Scores  # those that choose the best model: the first set's, as a mean of its directions
    sets: dict[str, Scores]  # of each set in each direction, if there are several
    signature: str
    samples: list[Sequence[str]]  # source, reference, translation


def validate(
    weights: dict[str, Tensor],
    recipe: Recipe,
    tokenizer: Tokenizer,
    texts: Sequence[ValidationText],
    ranks: Ranks,
) -> Validation:
    """Translate greedily, on a plain copy of the model: search then needs no other rank."""
    translator = Translator([Transformer.from_weights(recipe, weights)], tokenizer, recipe)
    results = [_validate_on(text, translator, ranks) for text in texts]
    first = [r.scores for text, r in zip(texts, results, strict=True) if text.chooses_model]
    shared = [name for name in first[0] if all(name in scores for scores in first)]
    sets = {text.name: result.scores for text, result in zip(texts, results, strict=True)}
    return results[0]._replace(
        scores={name: fmean(scores[name] for scores in first) for name in shared},
        sets=sets if len(sets) > 1 else {},
    )


def _validate_on(text: ValidationText, translator: Translator, ranks: Ranks) -> Validation:
    sources, references = zip(*text.pairs, strict=True)
    mine, (_, target) = slice(ranks.rank, None, ranks.size), text.languages

    def translate_and_score() -> tuple[list[str], Likelihood]:
        try:
            found = translator.n_best(sources[mine], 1, beam=1, to=target, raw=True)
            scores = translator.score(sources[mine], references[mine], to=target)
        except (RuntimeError, MemoryError) as error:  # the weights are sound, and can be saved
            lines = str(error).strip().splitlines() or ["out of memory"]
            reason = lines[-1] if "TorchScript" in lines[0] else lines[0]  # a trace names it last
            raise UserError(f"Validation failed: {reason.rstrip('.')}.") from error
        return [best.text for (best,) in found], Likelihood.of(scores, references[mine])

    parts = ranks.gather(ranks.on_each(translate_and_score))
    hypotheses = [""] * len(sources)
    for rank, (part, _) in enumerate(parts):
        hypotheses[rank :: ranks.size] = part
    result = ranks.on_leader(lambda: corpus_scores(hypotheses, [references], language=target))
    scores = {name: float(result[name]) for name in ("bleu", "chrf")}
    scores |= Likelihood.total(likelihood for _, likelihood in parts).measures()
    scores["length_ratio"] = sum(map(len, hypotheses)) / max(1, sum(map(len, references)))
    samples = zip(sources[:SAMPLES], references, hypotheses, strict=False)
    return Validation(scores, {}, str(result["signature"]), list(samples))
