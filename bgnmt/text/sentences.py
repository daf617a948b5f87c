"""Finding where the sentences of a normalised line end.

A model that is given two sentences often translates only the first, so a stop counts as an end
unless something speaks against it: an abbreviation before it, or a word in lower case after it.
"""

import re
from itertools import pairwise

import regex

from bgnmt.text.casing import Casing
from bgnmt.text.languages import base_code

_CLOSING = r"""["'”“»)\]」』）]{0,3}+"""
_STOP = regex.compile(
    rf"""
      (?P<stop>[.!?…]) (?P<closing>{_CLOSING}) \ (?=\ *\S)
    | (?P<stop>[\p{{Sentence_Terminal}}--\p{{ASCII}}]) {_CLOSING} \ ?+ (?=\ *[^\p{{STerm}}\ ])
    | (?<=\p{{Han}}|[\p{{Ll}}--\p{{Latin}}]{{4}}) (?P<stop>[.!?])           # a forgotten space
      (?=\p{{Han}}|[\p{{Lu}}--\p{{Latin}}]\p{{Ll}})
    """,
    regex.VERBOSE | regex.VERSION1,
)
_WORD_BEFORE = regex.compile(r"[\w.]{0,40}$", regex.REVERSE)
_WORD_AFTER = regex.compile(r"""[ "'„“«(\[¿¡]{0,4}(?P<dash>[-–—] ?)?["„“«]?(?P<word>\w{1,40}|.)""")

# These stand before a name or a number, and do not end a sentence.
_LEADING = regex.compile(
    r"""(?i) ул|бул|пл|гр|обл|общ|проф|доц|акад|инж|арх|адв|полк|подп|кап|зам|св|вж|вкл|напр|нар
    |чл|ал|стр|тел|фиг|табл|бр|изд|ред\.кол|т\.е|т\.нар|т\.к|ж\.к|вх|ап|ет|гл|ас|съотв|респ
    |mr|mrs|ms|dr|prof|rev|vs|cf|fig|vol|approx|e\.g|i\.e|nr|ca|bzw|vgl|z\.b|d\.h|hr|mme|sra?""",
    regex.VERBOSE,
)
# These mostly do, but may end one. So may an initial, and letters with stops between them.
_MOSTLY_LEADING = regex.compile(
    r"""(?i) млн|млрд|хил|ген|мин|кв|пр|с|р|т|д|ж|о|п|м|н|no|nos|art|st|mt|gen|sen|rep|mio|mrd
    |(?-i:\p{Lu})|(?!т\.н)(?:\p{L}{1,3}\.)+\p{L}{1,3}""",
    regex.VERBOSE,
)
# These follow what they belong to, so they end a sentence about as often as any word.
_TRAILING = regex.compile(r"(?i)\d*гг?|год|в|ч|лв|др|им|т\.н|etc|inc|ltd|jr|co|usw")
# These languages write "5. Mai" for the fifth of May.
_ORDINAL_LANGUAGE = re.compile("bs|cs|da|de|et|fi|hr|hu|is|lv|nb|nn|no|pl|sk|sl|sr|tr")

# A date that opens a clause, as in "През 2007 г. България се присъедини", has a subject to come.
_CLAUSE_START = regex.compile(
    r"(?:[,;:(]|\ [-–—]|\ (?:че|когато|като|защото|ако|но))\ ", regex.REVERSE
)
_OPENING_WORDS = 6

_PAUSES = [re.compile(p) for p in (r"[.!?;:] |[；：]", r", | [-–—] |[，、]", r" ")]


def split_sentences(line: str, language: str = "", casing: Casing | None = None) -> list[str]:
    """Return the sentences of a line."""
    ends = [0, *sentence_ends(line, language, casing), len(line)]
    return [line[start:end].strip() for start, end in pairwise(ends)] if line else []


def sentence_ends(line: str, language: str = "", casing: Casing | None = None) -> list[int]:
    """Return where each sentence but the first begins.

    `casing` tells a name from a word that has its capital only because it opens a sentence.
    """
    ends = [0]
    has_ordinals = bool(_ORDINAL_LANGUAGE.fullmatch(base_code(language)))
    for stop in _STOP.finditer(line):
        before = line[max(ends[-1], stop.start() - 200) : stop.start()]
        if _is_end(stop, before, has_ordinals, casing):
            ends.append(stop.end())
    return ends[1:]


def possible_ends(sentence: str) -> list[int]:
    """Return the places within a sentence where another might begin after all."""
    return [
        stop.end()
        for stop in _STOP.finditer(sentence)
        if " " in sentence[: stop.start()]
        and not sentence[stop.end()].islower()
        and not _LEADING.fullmatch(_WORD_BEFORE.search(sentence, 0, stop.start())[0])  # type: ignore[index]
    ]


def halving_point(text: str) -> int:
    """Return the strongest pause in the middle three fifths, or else the very middle."""
    middle, margin = len(text) // 2, len(text) // 5
    for pause in _PAUSES:
        ends = [match.end() for match in pause.finditer(text, margin, len(text) - margin)]
        if ends := [end for end in ends if end < len(text)]:
            return min(ends, key=lambda end: abs(end - middle))
    return middle


def _is_end(stop: regex.Match[str], before: str, has_ordinals: bool, casing: Casing | None) -> bool:
    if stop["closing"] is None:
        return True
    after = _WORD_AFTER.match(stop.string, stop.end())
    word, following = _WORD_BEFORE.search(before)[0], after["word"]
    if following in ",;:.)" or (after["dash"] and not following[0].isupper()):
        return False
    is_full_stop = stop["stop"] == "." and not word.endswith(".")
    if following[0].islower():
        is_whole_word = len(word) > 6 or (len(word) > 4 and casing and casing.pieces(word) == 1)
        is_plain_stop = is_full_stop and word.isalpha() and (is_whole_word or word[1:].isupper())
        return not stop["closing"] and bool(is_plain_stop or stop["stop"] == "?")
    if not is_full_stop or stop["closing"]:
        return not (stop["closing"] == ")" and _TRAILING.fullmatch(word))
    if _LEADING.fullmatch(word) or not regex.search(r"\p{L}", before):
        return False
    opens = bool(
        casing
        and following.istitle()
        and casing.usual(following).islower()
        and casing.pieces(following.lower()) == 1
    )
    if _MOSTLY_LEADING.fullmatch(word) or (has_ordinals and word.isdecimal() and len(word) < 3):
        return opens
    if _TRAILING.fullmatch(word) and not opens:
        clause = _CLAUSE_START.search(before)
        return (
            not after["dash"]
            and len(before[clause.end() if clause else 0 :].split()) > _OPENING_WORDS
        )
    return True
