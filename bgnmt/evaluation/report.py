"""A self-contained HTML page about one system's translations."""

import re
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from sacrebleu.metrics import CHRF

from bgnmt.evaluation.metrics import corpus_scores
from bgnmt.evaluation.systems import FAULTS, Evaluation

LENGTH_BOUNDS = (0, 10, 20, 30, 40, 60, 10**9)  # words in the first reference
EXAMPLES = 15
MIN_EXAMPLE_WORDS = 6  # "Thank you." is easy to get right, and shows nothing


class Example(NamedTuple):
    """One line of the test set, as the page shows it."""

    chrf: float
    line: int
    source: str
    references: list[str]
    hypothesis: str


def html_report(name: str, evaluation: Evaluation) -> str:
    """Return the page about the system of this name."""
    chrf = CHRF()
    sources = evaluation.sources or [""] * len(evaluation.translations)
    rows = zip(sources, evaluation.translations, *evaluation.references, strict=True)
    examples = [
        Example(chrf.sentence_score(text, references).score, number, source, references, text)
        for number, (source, text, *references) in enumerate(rows, start=1)
    ]
    long_enough = [example for example in examples if _words(example) >= MIN_EXAMPLE_WORDS]
    ranked = sorted(long_enough or examples, key=lambda example: example.chrf)
    count = min(EXAMPLES, (len(ranked) + 1) // 2)
    among = f", among those of {MIN_EXAMPLE_WORDS} words or more" if long_enough else ""
    sections = [
        ("Best sentences", f"By chrF{among}.", ranked[::-1][:count]),
        ("Worst sentences", f"By chrF{among}.", ranked[:count]),
    ]
    for kind, fault in evaluation.results["faults"].items():
        if shown := [examples[number - 1] for number in fault["lines"][:EXAMPLES]]:
            title = FAULTS[kind].format(len(fault["lines"]), fault["of"])
            sections.append((title, f"The first {len(shown)}.", shown))
    page = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    return jinja2.Template(page, autoescape=True, trim_blocks=True).render(
        name=name,
        summary=str(evaluation),
        lengths=_by_length(examples, evaluation.tokenizer),
        has_sources=bool(evaluation.sources),
        sections=sections,
    )


def _by_length(examples: list[Example], tokenizer: str) -> list[dict[str, Any]]:
    rows = []
    for low, high in pairwise(LENGTH_BOUNDS):
        if group := [example for example in examples if low < max(1, _words(example)) <= high]:
            references = list(zip(*(example.references for example in group), strict=True))
            scores = corpus_scores([e.hypothesis for e in group], references, tokenizer=tokenizer)
            label = f"over {low}" if high == LENGTH_BOUNDS[-1] else f"{low + 1}–{high}"
            rows.append({"label": label, "count": len(group), **scores})
    return rows


def _words(example: Example) -> int:
    """Count the first reference's words. In Chinese and Japanese, each character counts as one."""
    return len(re.findall(r"[\u3040-\u9fff]|[^\s\u3040-\u9fff]+", example.references[0]))
