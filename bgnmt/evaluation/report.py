"""A self-contained HTML page about one system's translations."""

from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from sacrebleu.metrics import CHRF

from bgnmt.evaluation.metrics import Lines, corpus_scores

LENGTH_BOUNDS = (0, 10, 20, 30, 40, 60, 10**9)  # words in the first reference
EXAMPLES = 15
MIN_EXAMPLE_WORDS = 6  # "Thank you." is easy to get right, and shows nothing


class Example(NamedTuple):
    chrf: float
    line: int
    source: str
    references: tuple[str, ...]
    hypothesis: str


def html_report(
    name: str, summary: list[str], sources: Lines, hypotheses: Lines, references: list[list[str]]
) -> str:
    """Return the page. `sources` may be empty."""
    chrf = CHRF()
    examples = [
        Example(
            chrf.sentence_score(text, wanted).score,
            n + 1,
            sources[n] if sources else "",
            wanted,
            text,
        )
        for n, (text, wanted) in enumerate(
            zip(hypotheses, zip(*references, strict=True), strict=True)
        )
    ]
    telling = [example for example in examples if _words(example) >= MIN_EXAMPLE_WORDS] or examples
    ranked = sorted(telling, key=lambda example: example.chrf)
    count = min(EXAMPLES, (len(ranked) + 1) // 2)
    page = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    return jinja2.Template(page, autoescape=True, trim_blocks=True).render(
        name=name,
        summary=summary,
        lengths=_by_length(examples),
        has_sources=bool(sources),
        sections=[("Best sentences", ranked[::-1][:count]), ("Worst sentences", ranked[:count])],
        min_words=MIN_EXAMPLE_WORDS if telling is not examples else 0,
    )


def _by_length(examples: list[Example]) -> list[dict[str, Any]]:
    rows = []
    for low, high in pairwise(LENGTH_BOUNDS):
        if group := [example for example in examples if low < max(1, _words(example)) <= high]:
            references = list(zip(*(example.references for example in group), strict=True))
            scores = corpus_scores([example.hypothesis for example in group], references)
            label = f"over {low}" if high == LENGTH_BOUNDS[-1] else f"{low + 1}–{high}"
            rows.append({"label": label, "count": len(group), **scores})
    return rows


def _words(example: Example) -> int:
    return len(example.references[0].split())
