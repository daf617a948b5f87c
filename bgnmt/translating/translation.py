"""A translation with its score, and joining those of a line's sentences."""

import heapq
from collections.abc import Iterable
from typing import NamedTuple

from bgnmt.decoding.search import score


class Translation(NamedTuple):
    """One translation of a line."""

    text: str
    score: float = 0.0  # log_probability / tokens ** length_penalty
    log_probability: float = 0.0
    tokens: int = 0  # 0 for text that was copied
    complete: bool = True  # False if the model was still going at the length limit
    doubts: tuple[str, ...] = ()  # why it may be wrong


def join_best(
    segments: Iterable[list[Translation]], n: int, length_penalty: float
) -> list[Translation]:
    """Return the `n` best ways to choose one translation of each segment."""
    # A choice is its totals and a linked list of what was chosen, so that no text is copied twice.
    choices: list[tuple[float, int, tuple]] = [(0.0, 0, ())]
    for options in segments:
        choices = [
            (log_p + option.log_probability, tokens + option.tokens, (option, chosen))
            for log_p, tokens, chosen in choices
            for option in options
        ]
        if len(options) > 1:
            choices = heapq.nlargest(n, choices, key=lambda c: score(c[0], c[1], length_penalty))
    results = []
    for log_p, tokens, chosen in choices:
        parts: list[Translation] = []
        while chosen:
            part, chosen = chosen
            parts.append(part)
        parts.reverse()
        text = "".join(part.text for part in parts)
        complete = all(part.complete for part in parts)
        doubts = tuple(dict.fromkeys(reason for part in parts for reason in part.doubts))
        total_score = score(log_p, tokens, length_penalty)
        results.append(Translation(text, total_score, log_p, tokens, complete, doubts))
    return results
