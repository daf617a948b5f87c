"""The reasons to doubt a translation, as users read them."""

import logging
from collections.abc import Iterable

import regex

log = logging.getLogger(__name__)

COPIED = "it is not in the source language's alphabet, and was copied"
UNFINISHED = "the translation was cut short at the length limit"
LOOP = "the translation repeats itself"
BROKEN = "the model wrote bytes that spell no character, and they were dropped"
NEW_NUMBER = "the translation has a number that its source does not write in digits"
SHORT = "the translation is much shorter than its source"
UNLIKELY = "the model finds its own translation very unlikely"

# How bad each is, when attempts are compared. To lose a number or a term is worse than them all.
SEVERITIES = {UNLIKELY: 0, COPIED: 0, BROKEN: 0, LOOP: 1, NEW_NUMBER: 1, UNFINISHED: 1, SHORT: 2}
MISSING_SEVERITY = 5

MIN_LOG_PROBABILITY = -1.3  # for each token, on average
SHORT_SHARE = 0.55  # of the source's length
SHORT_SLACK = 8  # letters, so that "OK" may stand for "Добре"

_WIDE = regex.compile(r"[\p{Han}\p{Hangul}]")
_LETTERS = regex.compile(r"\w+")


def log_doubts(doubts: Iterable[tuple[int, str]]) -> None:
    """Given line numbers in order, each with a reason, log each reason once with all its lines."""
    by_reason: dict[str, list[list[int]]] = {}  # the lines, in groups of consecutive ones
    for line, reason in doubts:
        groups = by_reason.setdefault(reason, [])
        if not groups or groups[-1][-1] != line - 1:
            groups.append([])
        groups[-1].append(line)
    for reason, groups in by_reason.items():
        numbers = [f"{g[0]}-{g[-1]}" if len(g) > 2 else ", ".join(map(str, g)) for g in groups]
        log.warning(f"Line {', '.join(numbers)}: {reason}.")


def missing(kind: str, text: str) -> str:
    """Say that a translation lacks a number, a term or another item."""
    what = f"the number {text}" if kind == "number" else f'"{text[:60]}"'
    return f"{what} is missing or repeated"


def severity(reasons: Iterable[str]) -> int:
    """Return how bad a translation with these doubts is."""
    return sum(SEVERITIES.get(reason, MISSING_SEVERITY) for reason in reasons)


def length(text: str) -> int:
    """Return a length that languages share roughly: a Chinese character is worth three letters."""
    return sum(map(len, _LETTERS.findall(text))) + 2 * len(_WIDE.findall(text))


def is_short(source: str, translation: str, share: float = SHORT_SHARE) -> bool:
    """Whether a translation is too short to hold all of its source."""
    return length(translation) + SHORT_SLACK * (1 - share) < share * length(source)
