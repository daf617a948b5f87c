"""Faults that BLEU hardly notices and a reader does, found in any system's translations."""

from typing import NamedTuple

from bgnmt.evaluation.metrics import Lines
from bgnmt.evaluation.quantities import loses_number
from bgnmt.text.loops import has_loop
from bgnmt.text.numbers import find_numbers
from bgnmt.text.slots import copied_items, lost_items

# A translation is a length outlier beyond this factor of its reference's length, plus the slack.
LENGTH_FACTOR = 2
LENGTH_SLACK = 10  # characters, so that "OK" may stand for "All right"


class Fault(NamedTuple):
    """The lines that have one kind of fault."""

    lines: list[int]  # counted from 1
    of: int  # how many lines could have had it


def find_faults(
    sources: Lines, translations: Lines, references: Lines, languages: tuple[str, str]
) -> dict[str, Fault]:
    """Return each kind of fault by its name. Without `sources`, nothing can count as lost."""
    rows = list(zip(sources or [""] * len(references), translations, references, strict=True))
    verdicts: dict[str, list[bool | None]] = {}  # None for a line that cannot have the fault
    if sources:
        verdicts["lost_numbers"] = [
            loses_number(source, text, languages) if find_numbers(source) else None
            for source, text, _ in rows
        ]
        language = languages[0]
        verdicts["lost_items"] = [
            bool(lost_items(source, text, language)) if copied_items(source, language) else None
            for source, text, _ in rows
        ]
    verdicts["loops"] = [
        has_loop(source, text) and has_loop(reference, text) for source, text, reference in rows
    ]
    verdicts["length_outliers"] = [_is_outlier(text, reference) for _, text, reference in rows]
    return {
        name: Fault(
            [number for number, is_faulty in enumerate(found, start=1) if is_faulty],
            len(found) - found.count(None),
        )
        for name, found in verdicts.items()
    }


def _is_outlier(translation: str, reference: str) -> bool:
    shorter, longer = sorted([len(translation), len(reference)])
    return longer > LENGTH_FACTOR * shorter + LENGTH_SLACK
