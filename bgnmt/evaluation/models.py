"""Putting a model through a test set, as it is and as careless people would have typed it."""

from collections.abc import Callable
from random import Random
from typing import TYPE_CHECKING, Any

from bgnmt.evaluation.metrics import Likelihood, Lines
from bgnmt.progress import Progress
from bgnmt.text.noise import mistyped, unpunctuated
from bgnmt.text.windows import windows

if TYPE_CHECKING:
    from bgnmt.translating.translator import Translator

# The changes of a source line under which a model can be scored.
CHANGES: dict[str, Callable[[str], str]] = {
    "capitals": str.upper,
    "unpunctuated": unpunctuated,
    "typos": lambda line: mistyped(line, Random(line)),
}


def translate_lines(translator: "Translator", sources: Lines, **options: Any) -> list[str]:
    """Translate, and show the progress. The options are those of `Translator.translate`."""
    translations: list[str] = []
    with Progress("Translating", "lines", len(sources)) as progress:
        for window in windows(sources):
            translations += [best.text for (best,) in translator.n_best(window, 1, **options)]
            progress.advance(len(window))
    return translations


def translate_test_set(
    translator: "Translator", sources: Lines, references: Lines, **options: Any
) -> list[str]:
    """Translate a test set, unless its languages are not the model's."""
    pairs = list(zip(sources, references, strict=True))
    translator.check_sides(pairs, "the test set", options.get("to"))
    return translate_lines(translator, sources, **options)


def assess(
    translator: "Translator", sources: Lines, references: Lines, **options: Any
) -> tuple[list[str], dict[str, Any]]:
    """Return the translations, the model's perplexity, and how much of the text it has seen."""
    translations = translate_test_set(translator, sources, references, **options)
    likelihood = Likelihood.of(translator.score(sources, references, options.get("to")), references)
    seen = [folder.count_seen(sources) for folder in translator.folders]
    return translations, {
        **likelihood.measures(),
        "seen_in_training": max((count for count in seen if count is not None), default=None),
        "synthetic": all(folder.config.origin.synthetic for folder in translator.folders),
    }
