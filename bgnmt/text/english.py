"""The English endings and articles that depend on a word which a model saw only as a slot."""

import re


def english_plural(noun: str) -> str:
    """Return the regular plural of a noun. One that looks plural already stays as it is."""
    if re.search("[^isu]s$", noun):
        return noun
    if re.search("[^aeiouA-Z]y$", noun):
        return noun[:-1] + "ies"
    return noun + ("es" if re.search("(?:[sxz]|[cs]h)$", noun) else "s")


def english_article(word: str) -> str:
    """Return "a" or "an"."""
    return "an" if re.match(r"(?i)(?!uni|us[eu]|eu|one\b)[aeiou]|hour", word) else "a"


def english_ordinal_ending(number: str) -> str:
    """Return "st" for 21, and "th" for 11."""
    return "th" if number[-2:-1] == "1" else {"1": "st", "2": "nd", "3": "rd"}.get(number[-1], "th")
