"""Putting inline markup on the right words of a translation.

A model translates best without tags in its source, so they are taken out and put back afterwards.
To find the words that translate a marked stretch, the model scores its translation given the whole
sentence, all but the stretch, and the stretch alone. Those words become unlikely without the
stretch, and need nothing else.
"""

import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import regex

from bgnmt.data.packing import join_pair
from bgnmt.decoding.frozen import FrozenModel
from bgnmt.decoding.scoring import token_log_probabilities
from bgnmt.text.tokenizers import Tokenizer
from bgnmt.translating.passages import POINTS, WORDLESS_MARK, Close, Open, kind_of
from bgnmt.translating.sentence import SlottedSentence

# A word belongs to a stretch if it loses this much log-probability without it, less a share of
# what it loses without the rest.
MIN_EVIDENCE = 1.5
SHARE_OF_REST = 0.3

_MARKS = re.compile(f"(?: ?[{POINTS}])+|{WORDLESS_MARK.pattern}")  # points in a row stay together
# A unit of a translation is a word or a punctuation mark.
_UNIT = regex.compile(r"[\p{Han}\p{Hiragana}]|[[\w\p{No}]--\p{Han}--\p{Hiragana}]+|\S", regex.V1)


@dataclass
class _Stretch:
    """The source text between two marks. A point is a stretch over the word before it."""

    start: int
    end: int
    opening: str = ""
    closing: str = ""
    is_point: bool = False
    inner: list["_Stretch"] = field(default_factory=list)
    units: tuple[int, int] = (0, 0)  # the range of the translation's units that it covers

    def walk(self) -> list["_Stretch"]:
        found = [self]
        for stretch in found:  # it grows on the way, since tags may nest too deeply to recurse
            found += stretch.inner
        return found


def place_marks(
    jobs: Sequence[tuple[SlottedSentence, str]],
    ensemble: Sequence[FrozenModel],
    tokenizer: Tokenizer,
    tag: list[int],
) -> list[str]:
    """Return each translation of a sentence with the sentence's marks in it."""
    roots = [_stretches(slotted.sentence.marked) for slotted, _ in jobs]
    all_units = [[match.span() for match in _UNIT.finditer(text)] for _, text in jobs]
    pairs: dict[tuple[str, str], int] = {}  # the index of each source and translation to score
    probes = []  # a stretch, the indices of its three pairs, each token's unit, and which are words
    for (slotted, text), root, units in zip(jobs, roots, all_units, strict=True):
        whole, plain = slotted.source(), slotted.sentence.plain
        token_units = _unit_of_each_token(tokenizer, tokenizer.encode(text), whole, units)
        is_word = np.array([text[start].isalnum() for start, _ in units])
        for stretch in root.walk():
            stretch.units = (0, len(units))
            if units and (plain[: stretch.start] + plain[stretch.end :]).strip(" .!?"):
                rest = f"{slotted.source(0, stretch.start)} {slotted.source(stretch.end)}"
                sources = [whole, rest, slotted.source(stretch.start, stretch.end)]
                indices = [pairs.setdefault((source, text), len(pairs)) for source in sources]
                probes.append((stretch, indices, token_units, is_word))
    encode = tokenizer.encode
    sequences = [join_pair(tag + encode(source), encode(text)) for source, text in pairs]
    log_p = {n: target[:-1] for n, _, target in token_log_probabilities(ensemble, sequences)}
    for stretch, indices, token_units, is_word in probes:
        if all(index in log_p for index in indices):
            given_all, given_rest, given_stretch = (log_p[index] for index in indices)
            needs_rest = np.maximum(given_all - given_stretch, 0)
            evidence = given_all - given_rest - SHARE_OF_REST * needs_rest
            gains = np.bincount(token_units, evidence, len(is_word)) - MIN_EVIDENCE
            stretch.units = _best_range(gains, is_word)
    return [
        _write(root, slotted.sentence.plain, text, units)
        for (slotted, text), root, units in zip(jobs, roots, all_units, strict=True)
    ]


def _stretches(marked: str) -> _Stretch:
    """Return the tree of a sentence's marks. A pair may begin or end in another sentence."""
    plain = WORDLESS_MARK.sub("", marked)
    unclosed = [_Stretch(0, len(plain))]
    marks_before = 0
    for match in _MARKS.finditer(marked):
        offset, kind = match.start() - marks_before, kind_of(match[0][-1])
        marks_before += len(match[0].replace(" ", ""))
        if kind is Open:
            unclosed[-1].inner.append(_Stretch(offset, len(plain), opening=match[0]))
            unclosed.append(unclosed[-1].inner[-1])
        elif kind is not Close:
            word = plain.rfind(" ", 0, offset) + 1
            unclosed[-1].inner.append(_Stretch(word, offset, closing=match[0], is_point=True))
        elif len(unclosed) > 1:
            stretch = unclosed.pop()
            stretch.end, stretch.closing = offset, match[0]
        else:
            unclosed[0].inner = [_Stretch(0, offset, closing=match[0], inner=unclosed[0].inner)]
    return unclosed[0]


def _unit_of_each_token(
    tokenizer: Tokenizer, tokens: list[int], source: str, units: list[tuple[int, int]]
) -> list[int]:
    """Return the index of the unit in which each token ends."""
    ends = [end for _, end in units]
    indices = []
    for count, token in enumerate(tokens, start=1):
        length = len(tokenizer.decode(tokens[:count], source))
        if tokenizer.pieces[token] == "▁":  # a lone space belongs to the next word
            length += 1
        indices.append(min(bisect_left(ends, length), len(units) - 1))
    return indices


def _best_range(gains: np.ndarray, is_word: np.ndarray) -> tuple[int, int]:
    """Return the range with the greatest sum, or else the best word. Punctuation gains nothing."""
    gains = np.where(is_word, gains, 0)
    if gains.max() <= 0:
        best = int(np.where(is_word, gains, -np.inf).argmax())
        return best, best + 1
    sums = np.concatenate([[0], gains.cumsum()])
    end = int((sums[1:] - np.minimum.accumulate(sums[:-1])).argmax()) + 1
    return int(sums[:end].argmin()), end


def _write(root: _Stretch, source: str, text: str, units: list[tuple[int, int]]) -> str:
    """Insert the marks, so that inner stretches stay within outer ones and none overlap."""

    def is_punctuation(unit: int) -> bool:
        return text[units[unit][0]] in ".,;:!?"

    def span_of(stretch: _Stretch) -> tuple[int, int]:
        first, last = stretch.units
        words = source[stretch.start : stretch.end].strip()
        if not units:
            return 0, 0
        if not words:  # an empty pair stays about where it was
            unit = min(len(units) * stretch.start // max(1, len(source)), len(units) - 1)
            return units[unit][0], units[unit][0]
        while last - first > 1 and is_punctuation(first):
            first += 1
        if words[-1] in ".,;:!?":
            if last < len(units) and is_punctuation(last):
                last += 1
        elif last - first > 1 and is_punctuation(last - 1):
            last -= 1
        start, end = units[first][0], units[last - 1][1]
        if stretch.is_point:
            return end, end
        return start if stretch.opening else 0, end if stretch.closing else len(text)

    def order(stretch: _Stretch) -> tuple[bool, bool, tuple[int, int]]:
        goes_on_from_before = not stretch.opening and not stretch.is_point
        return not goes_on_from_before, not stretch.closing, span_of(stretch)

    # Each entry is a stretch with the end of the room that it has, or a mark that closes one.
    waiting: list[tuple[_Stretch | str, int]] = [(root, len(text))]
    written, position = [], 0
    while waiting:
        stretch, limit = waiting.pop()
        if isinstance(stretch, str):
            mark, offset = stretch, max(position, limit)
        else:
            start, end = span_of(stretch)
            mark, offset = stretch.opening, max(position, min(start, limit))
            end = max(offset, min(end, limit))
            waiting.append((stretch.closing, end))
            waiting += [(inner, end) for inner in sorted(stretch.inner, key=order)[::-1]]
        written += [text[position:offset], mark]
        position = offset
    return "".join(written) + text[position:]
