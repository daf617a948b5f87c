"""Finding where the sentences of a normalised line end.

A model that is given two sentences often translates only the first. So a stop counts as an end
unless the words around it speak against that.
"""

import re
from itertools import pairwise
from typing import NamedTuple

import regex

from bgnmt.text.casing import Casing
from bgnmt.text.languages import base_code

_STOP = regex.compile(
    r"""
      (?P<stop>[.!?…]) (?P<closing>["'”“»)\]]{0,3}+) \ (?=\ *\S)
    | [\p{Sentence_Terminal}--\p{ASCII}] ["”」』）]{0,3}+ \ ?+ (?=\ *[^\p{Sentence_Terminal}\ ])
    | [.!?] (?<=\p{Han}.|[\p{Ll}--\p{Latin}]{4}.) (?=\p{Han}|[\p{Lu}--\p{Latin}]\p{Ll})  # no space
    """,
    regex.VERBOSE | regex.VERSION1,
)
_WORD_BEFORE = regex.compile(r"(?:[\w.°]|(?<=[\w.])-(?=\w)){1,40}$", regex.REVERSE)
_WORD_AFTER = re.compile(r"""\ *([-–—]\ ?)?(["'„“«(\[¿¡]{0,2})(\w{1,40}|.?)""")
_SPEAKER_NOTE = re.compile(r"[а-я][^\d.,]{3,40}\. - ")  # as in "в писмена форма. - Гласувах за"
_NAMED_AFTER = re.compile(r"(?:училище|институт|университет|театър|завод|болница|читалище)\w* им$")
_SHORT_WORD = 5  # letters: a pronoun or a particle, and so not the subject that a date awaits
_LOOK_BACK = 300  # characters

# These stand before a name or a number, and do not end a sentence.
_LEADING = regex.compile(
    r"""ул|бул|пл|гр|обл|проф|доц|акад|инж|арх|адв|полк|подп|кап|зам|св|вж|вкл|напр|нар|чл|ал
    |стр|тел|фиг|табл|бр|изд|т\.е|т\.нар|т\.к|ж\.к|вх|ап|ет|гл|ас|съотв|респ|прибл|изм|доп|г-н|г-жа|д-р
    |mr|mrs|ms|dr|prof|rev|vs|cf|fig|vol|approx|e\.g|i\.e|nr|ca|bzw|vgl|z\.b|d\.h|mme|sra""",
    regex.VERBOSE,
)
# These mostly do, as do initials. They end a sentence if the next word usually has no capital.
_MOSTLY_LEADING = regex.compile(
    r"""(?i:млн|млрд|хил|ген|мин|кв|пр|общ|no|nos|art|st|mt|gen|sen|rep|mio|mrd) | [сртджопмz]
    | \p{Lu} | Дж | (?!т\.н)(?:\p{L}{1,3}\.)+\p{L}{1,3}""",
    regex.VERBOSE,
)
# These follow a date or an amount, and end a sentence about as often as any word.
_UNIT = regex.compile(r"(?:\d[\d.-]*)?(?:гг?|год|в|ч|лв)|inc|ltd|jr|co|инк|ко", regex.IGNORECASE)
# An abbreviation seldom ends in a vowel, has two of them, or has five letters.
_VOWEL = "[аъеиоуяюaeiouy]"
_WHOLE_WORD = regex.compile(rf".+{_VOWEL}|.*{_VOWEL}.*{_VOWEL}.*|.{{5,}}|\p{{Lu}}[\p{{Lu}}\d-]+")
# These languages write "5. Mai" for the fifth of May.
_ORDINAL_LANGUAGE = re.compile("bs|cs|da|de|et|fi|hr|hu|is|lv|nb|nn|no|pl|sk|sl|sr|tr")

# "През 2007 г. България се присъедини": a Bulgarian clause that opens with a preposition and has
# no verb yet cannot end. After a comma, neither can a bare date.
_PREPOSITION = (
    r"(?:през|от|до|на|след|преди|между|за|към|във|в|със|с|при|около|съгласно|по|считано)"
)
_CONNECTIVE = r"""(?:и|а|но|така|затова|ето|защо|поради|освен|въпреки|това|обаче|например|още|едва
    |само|все|пак|също|ако|дори|вследствие|накрая|впоследствие|всъщност|вече|\w+ено|приет\w+|\W+)"""
_OPENING = re.compile(rf"\W*(?:{_CONNECTIVE},?\ )*{_PREPOSITION}\ ", re.VERBOSE | re.IGNORECASE)
_SUBORDINATE = regex.compile(
    r"(?:[;:]|\b(?:че|когато|като|докато|защото|ако|но|а))\ ", regex.REVERSE
)
_BARE_DATE = re.compile(r"(?:,|\bко[ейя]то|\bкъдето) (?:през|на) (?:\w+\.? ){0,2}[\d-]+ \w+$")
_VERB = re.compile(
    r"\b(?:е|са|съм|сме|бе|беше|бяха|ще|да|се|не|има|няма|може"
    r"|\w{3,}(?:ва[мт]|(?<![от])ва|[аяие]х(?:а|ме)?))\b"
)

_PAUSES = [re.compile(pause) for pause in (r"[.!?;:] |[；：]", r", | [-–—] |[，、]", r" ")]


class _Stop(NamedTuple):
    """A stop that a space follows, with the words around it."""

    before: str  # the sentence so far
    word: str  # the last word of that
    stop: str
    closing: str  # quotes and brackets
    dash: bool  # whether one opens what follows
    bracket: bool  # likewise
    following: str  # the next word

    @classmethod
    def of(cls, match: regex.Match[str], sentence_start: int) -> "_Stop":
        before = match.string[max(sentence_start, match.start() - _LOOK_BACK) : match.start()]
        word, after = _WORD_BEFORE.search(before), _WORD_AFTER.match(match.string, match.end())
        assert after
        stop = "…" if before.endswith("..") else match["stop"]
        dash, bracket = bool(after[1]), "(" in after[2]
        return cls(before, word[0] if word else "", stop, match["closing"], dash, bracket, after[3])


def split_sentences(line: str, language: str = "", casing: Casing | None = None) -> list[str]:
    """Return the sentences of a line."""
    ends = [0, *sentence_ends(line, language, casing), len(line)]
    return [line[start:end].strip() for start, end in pairwise(ends)] if line else []


def sentence_ends(line: str, language: str = "", casing: Casing | None = None) -> list[int]:
    """Return where each sentence but the first begins.

    `casing` tells a name from a word that has its capital only because it opens a sentence.
    """
    ends = [0]
    for match in _STOP.finditer(line):
        is_plain = not match["stop"] or _SPEAKER_NOTE.match(line, match.end())
        if is_plain or _is_end(_Stop.of(match, ends[-1]), language, casing):
            ends.append(match.end())
    return ends[1:]


def possible_ends(sentence: str, min_words: int) -> list[int]:
    """Return the places within a sentence where another might begin, after `min_words` words."""
    ends = []
    for match in _STOP.finditer(sentence):
        stop = _Stop.of(match, 0)
        is_only_date = len(stop.before.split()) <= 3  # as "През 2007 г." is
        goes_on = _UNIT.fullmatch(stop.word) and (stop.following.islower() or is_only_date)
        if len(stop.before.split()) >= min_words and not goes_on and not _is_leading(stop.word):
            ends.append(match.end())
    return ends


def halving_point(text: str) -> int:
    """Return the strongest pause in the middle three fifths, or else the very middle."""
    middle, margin = len(text) // 2, len(text) // 5
    for pause in _PAUSES:
        ends = [match.end() for match in pause.finditer(text, margin, len(text) - margin)]
        if ends := [end for end in ends if end < len(text)]:
            return min(ends, key=lambda end: abs(end - middle))
    return middle


def _is_end(stop: _Stop, language: str, casing: Casing | None) -> bool:
    word, following = stop.word.rpartition(".-")[2], stop.following
    if following in ("", ")") or not any(map(str.isalpha, stop.before)):
        return False
    if stop.dash and (following[0].islower() or stop.before.lstrip()[0].islower()):
        return False  # a speaker's words go on, or a note has just opened them
    if stop.stop == "." and not stop.closing and _is_leading(word):
        return False
    is_unit, may_lead = _UNIT.fullmatch(word), _MOSTLY_LEADING.fullmatch(word)
    if following[0].islower() or following in ",;:.":
        if stop.closing or stop.stop != ".":
            return not stop.closing and (stop.stop == "?" or (stop.stop == "!" and word.islower()))
        is_known = len(word) > 2 and _is_known(word, casing)
        is_whole = not word or _WHOLE_WORD.fullmatch(word) or is_known
        return bool(is_whole and not is_unit and not may_lead)
    if stop.stop != ".":
        return True

    is_common = following.istitle() and _is_known(following.lower(), casing)
    opens = bool(is_common and casing and casing.usual(following).islower())
    if is_unit:
        if following[0].isdigit() or ((stop.dash or stop.bracket) and len(following) != 2):
            return False
        return (opens and len(following) <= _SHORT_WORD) or not _awaits_subject(stop.before)
    has_ordinals = _ORDINAL_LANGUAGE.fullmatch(base_code(language))
    is_ordinal = has_ordinals and word.isdecimal() and len(word) < 3
    is_abbreviation = may_lead or is_ordinal or _NAMED_AFTER.search(stop.before.lower())
    return (opens and " " in stop.before) or bool(stop.closing) or not is_abbreviation


def _is_leading(word: str) -> bool:
    """Whether it is such as "проф" or "Nr". In capitals, as "ЕТ" and "CA", it is an acronym."""
    return bool(_LEADING.fullmatch(word.lower())) and not word.isupper()


def _is_known(word: str, casing: Casing | None) -> bool:
    return casing is not None and casing.token_count(word) == 1


def _awaits_subject(before: str) -> bool:
    if _BARE_DATE.search(before):
        return True
    subordinate = _SUBORDINATE.search(before)
    clause = before[subordinate.end() :] if subordinate else before
    return bool(_OPENING.match(clause)) and not _VERB.search(clause)
