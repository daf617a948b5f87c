"""What a translation must copy from its source, and the slots that carry it through a model.

A model cannot spell an address or a name that it has never seen. So each such item is replaced by
a slot, ① to ⑧, which training has taught the model to put in the right place.
"""

from collections import Counter
from functools import cache
from typing import TYPE_CHECKING

import regex

from bgnmt.text.numbers import NUMBER
from bgnmt.text.scripts import letters_of, romanize, script_of_language

if TYPE_CHECKING:
    from bgnmt.text.tokenizers import Tokenizer

SLOTS = "①②③④⑤⑥⑦⑧"

EMOJI = r"(?:(?=\p{Emoji_Presentation}|[^©®™]\uFE0F|[\u2600-\u27BF]|[#*\d]\u20E3)\X)+"
# Each repetition is bounded or starts only once in a word, so that a huge word takes linear time.
_LITERAL = rf"""
    (?<![\w.+-]) (?: (?:[a-z]{{2,9}}://|www\.|mailto:) (?:[^\s<>"()\p{{Co}}]|\([^\s()]{{0,99}}\))+
                     (?<![.,;:!?'“”»\]])                             # a web address
                   | [\w.+-]++@[\w-]+(?:\.[\w-]+)+                   # an e-mail address
                   | [@\#]\w*\p{{L}}\w*                              # a handle or a hashtag
                   | (?:\+\d|0[1-9])\d{{0,3}}(?:[ -]\d{{1,4}}){{2,5}}(?!\d) )  # a phone number
    | (?<![\w/]) (?:~|\.\.?|[A-Z]:)? (?:[/\\][A-Za-z_.][\w.-]*)+ /? (?<!\.)  # a path
    | (?<!\w) --?[a-z][a-z-]+                                        # a command's option
    | (?<!\d) %(?:\d+\$|\(\w+\))?[-+\#0]?\d*(?:\.\d+)?l{{0,2}}[a-zA-Z@] | (?<!\d)%\d  # %s, %1$d
    | [$%]?\{{\{{?[^{{}}]{{0,80}}\}}\}}? | `[^`]{{1,200}}`           # {{count}}, `code`
    | \$[A-Za-z_]\w* | &\#?\w{{1,9}};                                # $HOME, &lt;
    | [{SLOTS}\p{{Co}}]                                              # what we use as marks
    | (?<!\w) [\p{{LC}}\d_]{{100,}}                                  # too long to be a word
"""
# Bulgarian words: the endings for number and the article stay outside a slot, as does English -s.
# The model then knows whether to write "a ①" or "the ①s".
_ENDINGS = {
    "bg": regex.compile(r"(?<=\w{3})(?:овете|ове|ите|ът|ят|та|то|те|и)$"),
    "en": regex.compile(r"(?<=\w{2}[^isu])s$"),
}
_SIMILAR_LETTERS = str.maketrans("kqzywj", "ccsivi", "h")


@cache
def item_pattern(language: str) -> regex.Pattern[str]:
    """Return a pattern for the items of a text, with the groups literal, foreign and number.

    Foreign words are those in another script than the language's own. Several in a row are one
    item, as in "Motion Picture Association".
    """
    foreign = "(?!)"
    if own := letters_of(script_of_language(language)):
        letter = rf"[\p{{L}}--[\p{{Common}}{own.pattern.replace('|', '')}]]"
        word = rf"\d{{0,4}}{letter}[{letter}\p{{M}}\d_]*+(?!\p{{LC}})[+\#]{{0,2}}"
        # A lone "e" or "c" is a look-alike typed on the wrong keyboard, as is one inside a word.
        start = rf"(?![aceopxy]\b)(?!{_LITERAL})"
        more = rf"(?:[-./'’&:=]|(?:,?\ |\ &\ ){start}){word}|[-.]\d++(?![-,:]\w)"
        foreign = rf"(?<![\p{{LC}}{letter}])(?![aceopxy]\b){word}(?:{more})*"
    pattern = rf"(?P<literal>{_LITERAL})|(?P<foreign>{foreign})|(?P<number>{NUMBER})"
    return regex.compile(pattern, regex.VERBOSE | regex.VERSION1)


def copied_items(source: str, language: str) -> list[str]:
    """Return the addresses, placeholders, emoji and foreign words of a text in this language."""
    items = [match[0] for match in item_pattern(language).finditer(source) if not match["number"]]
    return items + regex.findall(EMOJI, source)


def lost_items(source: str, translation: str, language: str) -> list[str]:
    """Return the items that the source has more often than its translation."""
    counts = Counter(copied_items(source, language))
    return [item for item, count in counts.items() for _ in range(count - translation.count(item))]


def word_ending(word: str, language: str) -> str:
    """Return the part of an inflected word that stays beside its slot."""
    match = _ENDINGS[language].search(word) if language in _ENDINGS else None
    return match[0] if match else ""


def sound_of(word: str) -> str:
    """Return a rough spelling that a word shares with its like in another language."""
    sound = romanize(word.lower()).replace("ts", "c").replace("ph", "f").replace("x", "cs")
    return sound.translate(_SIMILAR_LETTERS)


def consonants(name: str) -> str:
    """Return what "Афганистан" and "Afghanistan" have in common: "FGNSTN"."""
    return regex.sub(r"^ev|[aeiou]|(.)(?=\1)", "", sound_of(name)).upper()


def has_slots(tokenizer: "Tokenizer") -> bool:
    """Whether the vocabulary has a token for each slot."""
    return tokenizer.decode([tokenizer.encode(slot)[-1] for slot in SLOTS]) == SLOTS
