"""Noticing that a translation repeats itself where its source does not."""

import re
from collections import Counter

import regex

_WORD = regex.compile(r"\w+")  # unlike that of `re`, it takes in vowel signs
# A few characters, four times over or more, as in "AIVOOOO" or "2500000000".
_STUTTER = re.compile(r"(\S{1,8}?)\1{3}")


def has_loop(source: str, translation: str) -> bool:
    """Whether the translation repeats words or letters in a way that the source does not."""
    if _STUTTER.search(translation) and not re.search(r"(.{1,8}?)\1{2}", source):
        return True
    source_words, words = _WORD.findall(source.lower()), _WORD.findall(translation.lower())
    if _doubled(words) > _doubled(source_words):
        return True
    # An inflected word changes its ending, and one word can become several, as "ЕС" does.
    phrases = max(1, _most_repeated([word[:4] for word in source_words], 2))
    topics = [w[:4].lower() for w in _WORD.findall(source) if len(w) > 3 or w.isupper()]
    if _most_repeated(words, 5) > phrases:
        return True
    return _most_repeated(words, 3) > max(phrases, _most_repeated(topics, 1))


def _doubled(words: list[str]) -> int:
    """Count the phrases of up to four words that are at once said again."""
    return sum(
        words[start : start + size] == words[start + size : start + 2 * size]
        for size in range(1, 5)
        for start in range(len(words) - 2 * size + 1)
    )


def _most_repeated(words: list[str], size: int) -> int:
    """Return how often the commonest phrase of `size` words occurs."""
    phrases = Counter(zip(*(words[start:] for start in range(size)), strict=False))
    return max(phrases.values(), default=0)
