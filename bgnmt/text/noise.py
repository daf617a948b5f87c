"""Varying a training pair, so that a model learns slots and copes with careless typing."""

import re
from functools import lru_cache
from random import Random

import regex

from bgnmt.text.numbers import NUMBER, number_value
from bgnmt.text.slots import SLOTS, consonants, item_pattern, sound_of, word_ending

# The shares of pairs in which items, and words that look alike on both sides, become slots. The
# other pairs keep theirs, since scoring and exported models read text without slots.
ITEM_SHARE = 0.6
COGNATE_SHARE = 0.2
MAX_COGNATES = 2

_MAY_HOLD_ITEM = re.compile(r"[\d@%{$A-Za-z]")
_NUMBER = re.compile(NUMBER)
_LONG_WORD = re.compile(r"(?<!\w)[^\W\d_]{5,30}(?!\w)")
_PUNCTUATION = regex.compile(r"(?<!\w)\p{P}+|\p{P}+(?!\w)")

Span = tuple[int, int]


def vary_pair(
    source: str, target: str, rng: Random, languages: tuple[str, str], slots: bool, noise: float
) -> tuple[str, str]:
    """Return the pair as it is, or with slots on both sides, or with a careless source."""
    if slots:
        shared = []
        if rng.random() < ITEM_SHARE and _MAY_HOLD_ITEM.search(source):
            shared += _shared_items(source, target, languages[0])
        if rng.random() < COGNATE_SHARE:
            cognates = _cognates(source, target, languages)
            shared += rng.sample(cognates, min(len(cognates), rng.randint(1, MAX_COGNATES)))
        if shared:
            source, target = _with_slots(source, target, shared, rng)
    if rng.random() < noise:
        kind = rng.choices(["unpunctuated", "mistyped", "heading"], weights=[6, 2, 2])[0]
        if kind == "unpunctuated":
            source = unpunctuated(source) or source
        elif kind == "mistyped":
            source = mistyped(source, rng)
        elif source.endswith(".") and target.endswith("."):
            source, target = source[:-1] or source, target[:-1] or target
    return source, target


def unpunctuated(text: str) -> str:
    """Return the text in lower case, with no punctuation but that within words and numbers."""
    kept = _PUNCTUATION.sub(lambda marks: "%" if "%" in marks[0] else " ", text.lower())
    return " ".join(kept.split())


def mistyped(text: str, rng: Random) -> str:
    """Drop, double, swap or replace a letter in about one long word in eight."""
    words = list(_LONG_WORD.finditer(text))
    letters = list(text)
    for word in rng.sample(words, min(len(words), 1 + len(words) // 8)):
        at = rng.randrange(word.start() + 1, word.end() - 1)
        this, following = text[at], text[at + 1]
        dropped, doubled, swapped = ["", following], [this + this, following], [following, this]
        replaced = [rng.choice(word[0][1:]), following]
        letters[at : at + 2] = rng.choice([dropped, doubled, swapped, replaced])
    return "".join(letters)


def _shared_items(source: str, target: str, language: str) -> list[tuple[Span, Span]]:
    """Return where each item of the source stands on both sides, if the target has it too."""
    shared = []
    taken: set[int] = set()
    for item in item_pattern(language).finditer(source):
        if item["number"]:
            value = number_value(item[0])
            places = [n.span() for n in _NUMBER.finditer(target) if number_value(n[0]) == value]
        else:
            places = _whole_word_places(item[0], target)
        if place := next((place for place in places if place[0] not in taken), None):
            taken.add(place[0])
            shared.append((item.span(), place))
    return shared


def _whole_word_places(word: str, text: str) -> list[Span]:
    places, start = [], text.find(word)
    while start >= 0:
        end = start + len(word)
        if not text[start - 1 : start].isalnum() and not text[end : end + 1].isalnum():
            places.append((start, end))
        start = text.find(word, end)
    return places


def _cognates(source: str, target: str, languages: tuple[str, str]) -> list[tuple[Span, Span]]:
    """Pair the words that start alike, such as "процедурата" and "procedure", or two names.

    They teach the model that a slot can stand for an ordinary word, which a glossary needs.
    """
    sides: list[dict[str, list[Span]]] = [{}, {}]
    for stems, text, language in zip(sides, (source, target), languages, strict=True):
        for word in _LONG_WORD.finditer(text):
            sound, stem_length = _sound_and_stem(word[0], language)
            stems.setdefault(sound, []).append((word.start(), word.start() + stem_length))
    return [
        (places[0], sides[1][sound][0])
        for sound, places in sides[0].items()
        if len(places) == len(sides[1].get(sound, ())) == 1
    ]


@lru_cache(maxsize=2**16)
def _sound_and_stem(word: str, language: str) -> tuple[str, int]:
    """Return roughly how a word sounds, and the word's length without its ending.

    That is the first five letters of most words, and the consonants of a name.
    """
    stem = word.removesuffix(word_ending(word, language))
    name = consonants(stem) if word.istitle() else ""
    return (name if len(name) > 1 else sound_of(word)[:5]), len(stem)


def _with_slots(
    source: str, target: str, shared: list[tuple[Span, Span]], rng: Random
) -> tuple[str, str]:
    """Put one slot in both places of each shared item, unless it overlaps an earlier one."""
    sides = [list(source), list(target)]
    first = rng.randrange(len(SLOTS))  # so that every slot is learned equally well
    free = [slot for slot in SLOTS[first:] + SLOTS[:first] if slot not in source + target]
    for spans in sorted(shared):
        places = list(zip(sides, (source, target), spans, strict=True))
        if free and all(side[a:b] == list(text[a:b]) for side, text, (a, b) in places):
            slot = free.pop(0)
            for side, _, (start, end) in places:
                side[start:end] = [slot] + [""] * (end - start - 1)
    return "".join(sides[0]), "".join(sides[1])
