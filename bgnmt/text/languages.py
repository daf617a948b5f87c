"""Languages: their codes and names, from CLDR, and which one a text is in, from CLD2."""

import re
from collections.abc import Sequence
from functools import cache

import pycld2
from babel import Locale, localedata
from babel.core import get_global

MIN_PERCENT = 90  # of a text, for the text to count as being in one language

# Languages that CLD2 often takes for each other.
_CLOSE_RELATIVES = [
    {"bs", "hr", "sr"},
    {"no", "nb", "nn", "da"},
    {"id", "ms"},
    {"en", "sco"},
    {"hi", "bho"},
    {"rw", "rn"},
    {"xh", "zu"},
]


@cache
def base_code(language: str) -> str:
    """Return a language's usual code, without a region or script: "en" for EN-GB and for eng."""
    code = re.split("[-_]", language.lower())[0]
    return get_global("language_aliases").get(code, code).split("_")[0]


@cache
def names_of(language: str, *others: str) -> set[str]:
    """Return what a language is called in English, in itself and in `others`, in lower case."""
    codes = [code for code in map(base_code, ["en", language, *others]) if localedata.exists(code)]
    return {Locale(code).languages.get(base_code(language), language).casefold() for code in codes}


def excerpt(lines: Sequence[str]) -> str:
    """Return the beginnings of up to 200 lines, taken evenly from all."""
    return " ".join(line[:200] for line in lines[:: 1 + len(lines) // 200])


def identify(text: str, min_bytes: int = 300) -> str | None:
    """Return the code of the language that nearly all of a text is in, if that is clear."""
    if not text.isprintable():
        text = "".join(filter(str.isprintable, text))
    reliable, size, guesses = pycld2.detect(text, isPlainText=True)
    best = base_code(guesses[0][1])
    percent = sum(part for _, code, part, _ in guesses if is_language(base_code(code), best))
    return best if reliable and size >= min_bytes and percent >= MIN_PERCENT else None


def is_language(guess: str | None, language: str) -> bool | None:
    """Whether a result of `identify` agrees with a language's label, or None if it cannot tell."""
    code = base_code(language)
    if guess is None or code not in _identifiable():
        return None
    return guess == code or any({guess, code} <= relatives for relatives in _CLOSE_RELATIVES)


@cache
def _identifiable() -> set[str]:
    detected = set(pycld2.DETECTED_LANGUAGES)
    return {base_code(code) for name, code in pycld2.LANGUAGES if name in detected}
