"""Alphabets: telling a language pair's sides apart, and spelling Cyrillic names in Latin."""

import logging
import re
from collections.abc import Sequence

from bgnmt.errors import UserError

log = logging.getLogger(__name__)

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
    text = _excerpt(lines)
    count, script = max((len(letters.findall(text)), name) for name, letters in _LETTERS.items())
    return script if count else None


def learned_alphabet(language: str, vocabulary: str) -> re.Pattern[str] | None:
    """Return the language's letters, provided that a model's vocabulary bears its label out."""
    letters = _LETTERS.get(script_of_language(language) or "")
    return letters if letters and len(letters.findall(vocabulary)) > len(vocabulary) / 20 else None


def check_sides(
    pairs: Sequence[Sequence[str]], source: str, target: str, name: str, strict: bool = False
) -> None:
    """Stop if a side is not in its language's alphabet.

    Two sides in one alphabet may be a toy task, or a pair whose languages were not named. Unless
    the check is `strict`, they get a warning.
    """
    sides = [[pair[side] for pair in pairs] for side in (0, 1)]
    found = list(map(script_of_text, sides))
    expected = [script_of_language(source), script_of_language(target)]
    if None not in expected and found != expected and found == expected[::-1]:
        raise UserError(
            f"The sides of {name} look swapped: the {source} side is in {found[0]} letters and the "
            f"{target} side in {found[1]}. Give the {source} text first, in a table by --columns. "
            "(For the other direction, prepare with "
            f"--set data.source={target} --set data.target={source}.)"
        )
    for side, language in enumerate([source, target]):
        if (script := expected[side]) and _lacks(sides[side], script):
            problem = (
                f"The {language} side of {name} is in {found[side] or 'no known'} letters, not in "
                f"{script}. Check the files, or a table's --columns. (Other languages are named "
                "to `prepare`, with --set data.source=XX --set data.target=YY.)"
            )
            if strict or found[0] != found[1]:
                raise UserError(problem)
            log.warning(problem)


def _lacks(lines: Sequence[str], script: str) -> bool:
    """Whether there is enough text to judge, and hardly any of it is in this script."""
    characters = "".join(filter(str.isalnum, _excerpt(lines)))
    return (
        len(characters) > 200 and len(_LETTERS[script].findall(characters)) < len(characters) / 20
    )


def _excerpt(lines: Sequence[str]) -> str:
    return "".join(line[:200] for line in lines[:: 1 + len(lines) // 200])


def romanize(word: str) -> str:
    if word.isupper() and len(word) > 1:
        return romanize(word.lower()).upper()
    return "".join(
        _ROMANIZED.get(letter) or _ROMANIZED.get(letter.lower(), "").capitalize() or letter
        for letter in re.sub("ия$", "иа", word)
    )
