"""Putting a model through a test set."""

from typing import TYPE_CHECKING, Any

from bgnmt.evaluation.metrics import Likelihood, Lines
from bgnmt.progress import Progress
from bgnmt.text.windows import windows

if TYPE_CHECKING:
    from bgnmt.translating.translator import Translator


def translate_test_set(
    translator: "Translator", sources: Lines, references: Lines, **search: Any
) -> list[str]:
    translator.check_sides(list(zip(sources, references, strict=True)), "the test set")
    translations: list[str] = []
    with Progress("Translating", "lines", len(sources)) as progress:
        for window in windows(sources):
            translations += translator.translate(window, **search)
            progress.advance(len(window))
    return translations


def assess(
    translator: "Translator", sources: Lines, references: Lines, **search: Any
) -> tuple[list[str], dict[str, Any]]:
    """Return the translations, the model's perplexity, and how much of the text it has seen."""
    translations = translate_test_set(translator, sources, references, **search)
    likelihood = Likelihood.of(translator.score(sources, references), references)
    return translations, {
        **likelihood.measures(),
        "seen_in_training": max(folder.count_seen(sources) for folder in translator.folders),
        "synthetic": all(folder.config.origin.synthetic for folder in translator.folders),
    }
