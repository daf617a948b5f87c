"""`evaluate`: all that is measured of one system, be it a model or a file of translations."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from bgnmt.errors import UserError
from bgnmt.evaluation.faults import find_faults
from bgnmt.evaluation.metrics import (
    LABELS,
    Lines,
    bleu_tokenizer,
    corpus_scores,
    nltk_bleu,
    signature_key,
)
from bgnmt.evaluation.models import CHANGES, assess, translate_lines
from bgnmt.evaluation.texts import File, Text, read_texts
from bgnmt.text.languages import excerpt, identify
from bgnmt.text.scripts import script_of_text

if TYPE_CHECKING:
    from bgnmt.translating.translator import Translator

FAULTS = {
    "lost_numbers": "Lost or changed a number: {} of {} lines with numbers",
    "lost_items": "Lost an address, placeholder, emoji or foreign name: {} of {} lines with one",
    "loops": "Loops: {} of {} lines",
    "length_outliers": "Under half or over twice the reference's length: {} of {} lines",
}
_OTHER_RESULTS = {
    "nltk_bleu": "NLTK BLEU {:.2f}  (not comparable with sacreBLEU's)",
    "perplexity": "Perplexity {:.2f} over the target",
    "sequence_perplexity": "Perplexity {:.2f} over source and target",
    "bits_per_character": "Bits per character {:.3f}",
    "seen_in_training": "Seen in training: {} of these source sentences",
    "synthetic": "The model was trained on the built-in synthetic sample, not on real text.",
}


@dataclass(frozen=True, repr=False)
class Evaluation:
    """A system's results, and the texts that they come from. It prints as the command does."""

    results: dict[str, Any]  # what `bgnmt evaluate --json` prints
    sources: list[str]  # empty if none were given
    references: list[list[str]]
    translations: list[str]
    tokenizer: str  # BLEU's

    def __repr__(self) -> str:
        results, lines = self.results, []
        for name in [name for name in LABELS if name in results]:
            interval = results.get(f"{name}_confidence")
            score = f"{results[name]:.2f}" + ("" if interval is None else f" ± {interval:.2f}")
            lines.append(f"{LABELS[name]} {score}  {results[signature_key(name)]}")
        lines += [text.format(results[k]) for k, text in _OTHER_RESULTS.items() if results.get(k)]
        for name, fault in results["faults"].items():
            if fault["of"]:
                lines.append(FAULTS[name].format(len(fault["lines"]), fault["of"]))
        for name, change in results.get("changes", {}).items():
            scores = f"BLEU {change['bleu']:.2f}, from {change['unchanged_bleu']:.2f}"
            note = ", ignoring case" if name == "capitals" else ""
            lines.append(f"Source {name}: {scores}{note}")
        return "\n".join(lines)


def evaluate(
    model: "Translator | str | os.PathLike[str] | None" = None,
    *,
    hypotheses: Text | None = None,
    source: Text | None = None,
    references: Sequence[Text] = (),
    corpus: File | None = None,
    columns: tuple[str, str] | None = None,
    to: str | None = None,
    confidence: bool = False,
    ter: bool = False,
    nltk: bool = False,
    changes: Sequence[str] = (),
    **options: Any,
) -> Evaluation:
    """Score a model, or else `hypotheses`. The arguments are the options of `bgnmt evaluate`.

    Each text is a path or a list of lines. The other `options` are those of `Translator.translate`.
    """
    if (model is None) == (hypotheses is None) or (model and source is None and not corpus):
        raise UserError("Give a model with a source or a corpus, or give hypotheses.")
    if isinstance(references, str | os.PathLike):
        raise UserError("references is a list with one text for each reference, as in ['test.en'].")
    if not model and (changes or options):
        raise UserError(f"{next(iter(options), 'changes')} has no effect without a model.")
    if unknown := set(changes) - set(CHANGES):
        raise UserError(f"A change is one of {', '.join(CHANGES)}, not {unknown.pop()}.")
    if isinstance(model, str | os.PathLike):
        from bgnmt.translating.translator import Translator

        model = Translator.load(model)

    languages = model.direction(to) if model else usual_languages(to)
    systems = [] if hypotheses is None else [hypotheses]
    sources, targets, given = read_texts(source, references, systems, corpus, languages, columns)
    if model:
        translations, of_model = assess(model, sources, targets[0], to=to, **options)
    else:
        translations, of_model = given[0], {}
    names, tokenizer = metric_names(ter), bleu_tokenizer(languages[1], targets[0])
    results: dict[str, Any] = {
        **corpus_scores(translations, targets, confidence, names=names, tokenizer=tokenizer),
        **of_model,
        "sentences": len(translations),
    }
    if nltk:
        results["nltk_bleu"] = nltk_bleu(translations, targets)
    if not model:
        languages = _language_of(sources), to or _language_of(targets[0]) or languages[1]
    faults = find_faults(sources, translations, targets[0], languages)
    results["faults"] = {name: fault._asdict() for name, fault in faults.items()}
    for name in changes:
        assert model is not None
        changed = translate_lines(model, list(map(CHANGES[name], sources)), to=to, **options)
        results.setdefault("changes", {})[name] = {
            key: _bleu(lines, targets, tokenizer, ignore_case=name == "capitals")
            for key, lines in [("bleu", changed), ("unchanged_bleu", translations)]
        }
    return Evaluation(results, sources, targets, translations, tokenizer)


def metric_names(ter: bool) -> list[str]:
    """Return the metrics to report. TER takes many times as long as the others together."""
    return [name for name in LABELS if ter or name != "ter"]


def usual_languages(to: str | None) -> tuple[str, str]:
    """Return the languages to look for in a corpus file, when no model names them."""
    return ("bg", "en") if to in (None, "en") else ("en", to)


def _language_of(lines: Lines) -> str:
    """Return the language of a text, or "" if that is unclear."""
    return identify(excerpt(lines)) or ("bg" if script_of_text(lines) == "Cyrillic" else "")


def _bleu(lines: Lines, references: Sequence[Lines], tokenizer: str, ignore_case: bool) -> float:
    if ignore_case:
        lines, *references = ([line.lower() for line in text] for text in (lines, *references))
    return float(corpus_scores(lines, references, names=["bleu"], tokenizer=tokenizer)["bleu"])
