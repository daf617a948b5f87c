"""Finding where a Bulgarian word's stem ends, so that all its forms can share the stem's tokens.

The rule is a stemmer's: the longest known ending that leaves three letters. It knows no exceptions,
which costs a token here and there, and never changes the text.
"""

import re

BOUNDARY = "\u2060"  # normalising removes it, so no text holds one

# Number and gender, each with and without the definite article.
_NOUNS_AND_ADJECTIVES = "а ата я ята е ето о ото и ите ът ят та ия ият ията ие ието ии иите "
_NOUNS_AND_ADJECTIVES += "ове овете еве евете ища ищата"
# Person and tense, and the active participles.
_VERBS = "ам аш аме ате ат ям яш яме яте еш ем ете иш им ах ахме ахте аха аше ях яхме яхте яха "
_VERBS += "яше их ихме ихте иха еше ал ала ало али ил ила ило или айте ейте айки ейки"

ENDINGS = sorted({*_NOUNS_AND_ADJECTIVES.split(), *_VERBS.split()})
_ENDING = re.compile(rf"(?<=[А-я]{{3}})(?:{'|'.join(ENDINGS)})\b")


def mark_ending(word: str) -> str:
    """Put `BOUNDARY` between the stem and the ending, if the word has one."""
    return _ENDING.sub(rf"{BOUNDARY}\g<0>", word)
