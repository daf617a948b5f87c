"""Scoring the model on the validation pairs, of which each rank takes a part."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from bgnmt.data.prepared import Prepared
from bgnmt.evaluation.metrics import Likelihood, corpus_scores
from bgnmt.model.transformer import Transformer
from bgnmt.recipe import Recipe
from bgnmt.training.ranks import Ranks
from bgnmt.translating.translator import Translator

SAMPLES = 5


class Validation(NamedTuple):
    scores: dict[str, float]
    signature: str
    samples: list[Sequence[str]]  # source, reference, translation


def validate(
    weights: dict[str, Tensor], recipe: Recipe, data: Prepared, ranks: Ranks
) -> Validation:
    """Translate greedily, on a plain copy of the model: search then needs no other rank."""
    translator = Translator([Transformer.from_weights(recipe, weights)], data.tokenizer, recipe)
    sources, references = zip(*data.valid_pairs(), strict=True)
    mine = slice(ranks.rank, None, ranks.size)
    found = [best.text for (best,) in translator.n_best(sources[mine], 1, beam=1, raw=True)]
    likelihood = Likelihood.of(translator.score(sources[mine], references[mine]), references[mine])

    hypotheses = [""] * len(sources)
    for rank, part in enumerate(ranks.gather(found)):
        hypotheses[rank :: ranks.size] = part
    result = ranks.on_leader(lambda: corpus_scores(hypotheses, [references]))
    scores = {name: float(result[name]) for name in ("bleu", "chrf")}
    scores |= Likelihood.total(ranks.gather(likelihood)).measures()
    samples = list(zip(sources[:SAMPLES], references, hypotheses, strict=False))
    return Validation(scores, str(result["signature"]), [*samples])
