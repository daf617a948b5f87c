"""Alphabets: telling a language pair's sides apart, and spelling Cyrillic names in Latin."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache

import regex
from babel import Locale
from babel.core import get_global

from bgnmt.errors import UserError
from bgnmt.text.languages import base_code, excerpt, identify, is_language

log = logging.getLogger(__name__)

MIN_SCRIPT_SHARE = 0.05  # of a text's characters, for the text to count as being in that script
MIN_CHARACTERS = 200  # less text than this is not judged
MIN_BYTES_TO_REFUSE = 1500  # for the language alone

# Where CLDR's codes, or the first words of the letters' Unicode names, are not a script's name.
_ALIASES = {
    **dict.fromkeys(["Hans", "Hant", "Cjk"], "Han"),
    **dict.fromkeys(["Jpan", "Hiragana", "Katakana"], "Japanese"),
    "Kore": "Hangul",
    "Beng": "Bengali",
    "Orya": "Oriya",
}

# Bulgaria's official transliteration.
_LATIN = "a b v g d e zh z i y k l m n o p r s t u f h ts ch sh sht a y yu ya"
_ROMANIZED = dict(zip("абвгдежзийклмнопрстуфхцчшщъьюя", _LATIN.split(), strict=True))


@cache
def script_of_language(language: str) -> str | None:
    """Return the usual script of a language, such as "Cyrillic" for bg, or "Latin" for sr-Latn."""
    usual = get_global("likely_subtags").get(base_code(language), "")
    codes = re.findall(r"[-_]([A-Z][a-z]{3})(?![a-z])", f"{language} {usual}")
    return (_ALIASES.get(codes[0]) or Locale("en").scripts.get(codes[0])) if codes else None


def script_of_text(lines: Sequence[str]) -> str | None:
    """Return the script that most letters of a text are in."""
    scripts: Counter[str] = Counter()
    for character, count in Counter(excerpt(lines)).items():
        if character.isalpha():
            name = unicodedata.name(character, "?").split()[0].title()
            scripts[_ALIASES.get(name, name)] += count
    if scripts["Japanese"] > MIN_SCRIPT_SHARE * scripts["Han"]:
        scripts["Japanese"] += scripts.pop("Han", 0)
    return scripts.most_common(1)[0][0] if scripts else None


@cache
def letters_of(script: str | None) -> regex.Pattern[str] | None:
    """Return a pattern that matches one letter of a script."""
    names = ["Han", "Hiragana", "Katakana"] if script == "Japanese" else [script]
    try:
        return regex.compile("|".join(rf"\p{{Script={name}}}" for name in names))
    except regex.error:
        return None


def learned_alphabet(language: str, vocabulary: str) -> regex.Pattern[str] | None:
    """Return the language's letters, provided that a model's vocabulary bears its label out."""
    letters = letters_of(script_of_language(language))
    return letters if letters and _is_written_in(letters, vocabulary) else None


def check_sides(
    pairs: Sequence[Sequence[str]], source: str, target: str, name: str, strict: bool = False
) -> bool:
    """Stop if the sides are swapped, or if one is not in its language's alphabet.

    Two sides in one alphabet may be a toy task, or a pair whose languages were not named. Unless
    the check is `strict`, they get a warning, and the result is False.
    """
    sides = [[pair[side] for pair in pairs] for side in (0, 1)]
    scripts = [script_of_text(lines) for lines in sides]
    guesses = [identify(excerpt(lines)) for lines in sides]

    def could_be(side: int, language: str) -> bool:
        if (verdict := is_language(guesses[side], language)) is not None:
            return verdict
        if is_language(guesses[side], target if language == source else source):
            return False  # we cannot identify this language, but we can the other
        return script_of_language(language) in (None, scripts[side])

    in_order = could_be(0, source) and could_be(1, target)
    if not in_order and could_be(0, target) and could_be(1, source):
        found = [guesses[side] or f"{scripts[side]} letters" for side in (0, 1)]
        raise UserError(
            f"The sides of {name} look swapped: the {source} side is in {found[0]} and the "
            f"{target} side in {found[1]}. Give the {source} text first, in a table by --columns. "
            "(For the other direction, prepare with "
            f"--set data.source={target} --set data.target={source}.)"
        )
    for side, language in enumerate([source, target]):
        script = script_of_language(language)
        if not could_be(side, language) and _lacks(sides[side], script):
            problem = (
                f"The {language} side of {name} is in {scripts[side] or 'no known'} letters, not "
                f"in {script}. Check the files, or a table's --columns. (Other languages are named "
                "to `prepare`, with --set data.source=XX --set data.target=YY.)"
            )
            if strict or scripts[0] != scripts[1]:
                raise UserError(problem)
            log.warning(problem)
            return False
    return True


def check_languages(pairs: Sequence[Sequence[str]], source: str, target: str, name: str) -> None:
    """Stop if a side is clearly in another language than its own, though in the same alphabet."""
    for side, (setting, language) in enumerate([("source", source), ("target", target)]):
        guess = identify(excerpt([pair[side] for pair in pairs]), MIN_BYTES_TO_REFUSE)
        if is_language(guess, language) is False:
            raise UserError(
                f"The {language} side of {name} is in the language {guess}. Check the files, or "
                f"prepare with --set data.{setting}={guess}."
            )


def _lacks(lines: Sequence[str], script: str | None) -> bool:
    """Whether there is enough text to judge, and hardly any of it is in this script."""
    letters, characters = letters_of(script), "".join(filter(str.isalnum, excerpt(lines)))
    if letters is None or len(characters) <= MIN_CHARACTERS:
        return False
    return not _is_written_in(letters, characters)


def _is_written_in(letters: regex.Pattern[str], text: str) -> bool:
    return len(letters.findall(text)) > MIN_SCRIPT_SHARE * len(text)


def romanize(word: str) -> str:
    """Spell a Bulgarian word in Latin letters."""
    if word.isupper() and len(word) > 1:
        return romanize(word.lower()).upper()
    return "".join(
        _ROMANIZED.get(letter) or _ROMANIZED.get(letter.lower(), "").capitalize() or letter
        for letter in re.sub("ия$", "иа", word)
    )
