"""The one exception that reaches users as a message and not as a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """Something that the user can put right. The message says what, and how."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the known name nearest to a misspelt one."""
    ending = name.split(".")[-1]
    endings = {other: other.split(".")[-1] for other in known}
    same_ending = [other for other in endings if endings[other] == ending]
    abbreviated = [other for other in endings if _initials(endings[other]) == ending]
    nearest = same_ending or abbreviated or get_close_matches(name, endings, n=1, cutoff=0)
    return f"Did you mean {nearest[0]}?"


def _initials(name: str) -> str:
    return "".join(word[0] for word in name.split("_"))
