"""Alphabets: telling a language pair's sides apart, and spelling Cyrillic names in Latin."""

import re
from collections.abc import Sequence

from bgnmt.errors import UserError

_LANGUAGES = {
    "Cyrillic": "be bg kk ky mk mn ru tg uk",
    "Greek": "el",
    "Latin": "cs da de en es et fi fr hr hu it lt lv nl no pl pt ro sk sl sq sv tr",
}
_LETTERS = {
    "Cyrillic": re.compile("[\u0400-\u04ff]"),
    "Greek": re.compile("[\u0370-\u03ff]"),
    "Latin": re.compile("[A-Za-z]"),
}

# Bulgaria's official transliteration.
_LATIN = "a b v g d e zh z i y k l m n o p r s t u f h ts ch sh sht a y yu ya"
_ROMANIZED = dict(zip("абвгдежзийклмнопрстуфхцчшщъьюя", _LATIN.split(), strict=True))


def script_of_language(language: str) -> str | None:
    return next((name for name, codes in _LANGUAGES.items() if language in codes.split()), None)


def script_of_text(lines: Sequence[str]) -> str | None:
    text = "".join(line[:200] for line in lines[:200])
    count, script = max((len(letters.findall(text)), name) for name, letters in _LETTERS.items())
    return script if count else None


def learned_alphabet(language: str, vocabulary: str) -> re.Pattern[str] | None:
    """Return the language's letters, provided that a model's vocabulary bears its label out."""
    letters = _LETTERS.get(script_of_language(language) or "")
    return letters if letters and len(letters.findall(vocabulary)) > len(vocabulary) / 20 else None


def refuse_swapped(pairs: Sequence[Sequence[str]], source: str, target: str, name: str) -> None:
    """Stop if the first side is in the target language's alphabet, and the second is not."""
    expected = [script_of_language(source), script_of_language(target)]
    found = [script_of_text([pair[side] for pair in pairs]) for side in (0, 1)]
    if None not in expected and found != expected and found == expected[::-1]:
        raise UserError(
            f"The sides of {name} look swapped: the {source} side is in {found[0]} letters and the "
            f"{target} side in {found[1]}. Give the {source} text first, in a table by --columns. "
            "(For the other direction, prepare with "
            f"--set data.source={target} --set data.target={source}.)"
        )


def romanize(word: str) -> str:
    if word.isupper() and len(word) > 1:
        return romanize(word.lower()).upper()
    return "".join(
        _ROMANIZED.get(letter) or _ROMANIZED.get(letter.lower(), "").capitalize() or letter
        for letter in re.sub("ия$", "иа", word)
    )
