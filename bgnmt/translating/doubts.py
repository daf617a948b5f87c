"""The reasons to doubt a translation, as users read them."""

import logging
from collections.abc import Iterable

import regex

log = logging.getLogger(__name__)

COPIED = "it is not in the source language's alphabet, and was copied"
UNFINISHED = "the translation was cut short at the length limit"
LOOP = "the translation repeats itself"
NEW_NUMBER = "the translation has a number that its source does not write in digits"
SHORT = "the translation is much shorter than its source"
UNLIKELY = "the model finds its own translation very unlikely"

# How bad each is, when attempts are compared. To lose a number or a term is worse than them all.
WEIGHTS = {UNLIKELY: 0, COPIED: 0, LOOP: 1, NEW_NUMBER: 1, UNFINISHED: 1, SHORT: 2}
MISSING_WEIGHT = 5

MIN_LOG_PROBABILITY = -1.3  # for each token, on average
SHORT_SHARE = 0.55  # of the source's length
SHORT_SLACK = 8  # letters, so that "OK" may stand for "Добре"

_WIDE = regex.compile(r"[\p{Han}\p{Hangul}]")
_LETTERS = regex.compile(r"\w+")


def log_doubts(doubts: Iterable[tuple[int, str]]) -> None:
    """Given line numbers in order, each with a reason, log each reason once with all its lines."""
    runs: dict[str, list[range]] = {}
    for line, reason in doubts:
        lines = runs.setdefault(reason, [])
        first = lines.pop().start if lines and lines[-1].stop == line else line
        lines.append(range(first, line + 1))
    for reason, lines in runs.items():
        numbers = [
            f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in lines
        ]
        log.warning(f"Line {', '.join(numbers)}: {reason}.")


def missing(kind: str, text: str) -> str:
    """Say that a translation lacks a number, a term or another item."""
    what = f"the number {text}" if kind == "number" else f'"{text[:60]}"'
    return f"{what} is missing or repeated"


def weight(reasons: Iterable[str]) -> int:
    """Return how bad a translation with these doubts is."""
    return sum(WEIGHTS.get(reason, MISSING_WEIGHT) for reason in reasons)


def length(text: str) -> int:
    """Return a length that languages share roughly: a Chinese character is worth three letters."""
    return sum(map(len, _LETTERS.findall(text))) + 2 * len(_WIDE.findall(text))


def is_short(source: str, translation: str, share: float = SHORT_SHARE) -> bool:
    """Whether a translation is too short to hold all of its source."""
    return length(translation) + SHORT_SLACK * (1 - share) < share * length(source)
