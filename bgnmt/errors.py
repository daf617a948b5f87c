"""The one exception that reaches users as a message and not as a traceback."""

from collections.abc import Iterable


class UserError(Exception):
    """Something that the user can put right. The message says what, and how."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the known name nearest to a misspelt one."""
    from difflib import get_close_matches

    known = list(known)
    same_ending = [other for other in known if other.split(".")[-1] == name.split(".")[-1]]
    initials = [
        o
        for o in known
        if "".join(w[0] for w in o.split(".")[-1].split("_")) == name.split(".")[-1]
    ]
    nearest = same_ending or initials or get_close_matches(name, known, n=1, cutoff=0)
    return f"Did you mean {nearest[0]}?"
