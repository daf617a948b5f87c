"""The parts of a document that are not sentences, and about which a model would invent."""

import re
from typing import NamedTuple

_MARKER = r"""
    [-–—•·*▪◦>]+ | \#{1,6}                # a bullet, a quotation or a heading
    | \(?(\w|\d\d)\) | \d\d?(\.\d\d?)*\.  # a), (12), 1.2.
    | \d\d?(\.\d\d?)+ (?=\ [A-ZА-Я])      # 1.2 before a capital
"""
_MARKERS = re.compile(rf"(?:(?:{_MARKER})\ )*", re.VERBOSE)
_QUOTED = re.compile(r'([„“"«])([^„“”"«»]+)([“”"»]\.?)')
_ADDRESS = re.compile(r"(\w+://|www\.|[\w.+-]+@)\S+")


class Line(NamedTuple):
    before: str
    text: str
    after: str

    @classmethod
    def parse(cls, line: str) -> "Line":
        """Set apart the list markers that open a normalised line, and quotes around all of it."""
        markers = _MARKERS.match(line)
        before = markers[0] if markers else ""
        text = line[len(before) :]
        if not (quoted := _QUOTED.fullmatch(text)):
            return cls(before, text, "")
        opening, closing = quoted[1].replace("„", "“"), quoted[3].replace("“", "”")
        return cls(before + opening, quoted[2].strip(), closing)


def is_verbatim(text: str, alphabet: re.Pattern[str] | None) -> bool:
    """Whether this is a rule, a page number, an address, or text that is not in `alphabet`."""
    if alphabet and not alphabet.search(text):
        return True
    has_words = any(map(str.isalpha, text)) or re.search(r"\d \d", text)
    return not has_words or bool(_ADDRESS.fullmatch(text))
