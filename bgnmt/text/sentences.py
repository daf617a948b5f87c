"""Cutting a normalised line into pieces of the size that a model has seen."""

import re

_SENTENCE_END = re.compile(
    r"(?<!\S)(\S{0,80}?)([.!?…]{1,9})[\"'”“»)\]]* (?=[\"'„“«(\[]?(?:[-–—] )?(\w))"
)
_ABBREVIATIONS = """
    mr mrs ms dr prof st no nos art vs cf etc inc ltd jr gen sen rep fig vol mt
    чл ал стр ул бул пл гр обл проф доц акад инж ген св вж напр др тел им полк арх
"""
_ABBREVIATION = re.compile(
    rf"\W*(\w|\d{{1,2}}|\w+(\.\w+)+|{'|'.join(_ABBREVIATIONS.split())})", re.I
)
_PAUSES = [re.compile(pattern) for pattern in (r"[.!?;:] ", r", | [-–—] ", r" ")]


def split_sentences(line: str) -> list[str]:
    """Split after a full stop that precedes a capital and ends no abbreviation or initial."""
    sentences, start = [], 0
    for match in _SENTENCE_END.finditer(line):
        word, stop, next_letter = match.groups()
        # "г." after a year usually does end the sentence when a capital follows.
        abbreviated = stop == "." and word != "г" and _ABBREVIATION.fullmatch(word)
        if next_letter.isupper() and not abbreviated:
            sentences.append(line[start : match.end() - 1])
            start = match.end()
    return [*sentences, line[start:]] if line else []


def halve(text: str) -> tuple[str, str]:
    """Split at the strongest pause in the middle three fifths, or else in the very middle."""
    middle, margin = len(text) // 2, len(text) // 5
    for pause in _PAUSES:
        if cuts := [match.end() for match in pause.finditer(text, margin, len(text) - margin)]:
            middle = min(cuts, key=lambda cut: abs(cut - len(text) // 2))
            break
    return text[:middle].strip(), text[middle:].strip()
