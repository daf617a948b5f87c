"""A passage: prose with the inline markup that a document has in it."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Markup:
    """Something in a passage that is not translated. `value` is how the document writes it."""

    value: str


class Item(Markup):
    """Markup that takes the place of a word, such as inline code or an image."""


class Point(Markup):
    """Markup between words that is no part of the sentence, such as a footnote's mark."""


class Open(Markup):
    """The start of marked words, as <b> is. Pairs of `Open` and `Close` nest properly."""


class Close(Markup):
    """The end of the words that the latest unclosed `Open` marks."""


Part = str | Item | Point | Open | Close


class TranslatedPassage(NamedTuple):
    """A passage's translation, which has each piece of the source's markup exactly once."""

    parts: list[Part]
    doubts: tuple[str, ...]
