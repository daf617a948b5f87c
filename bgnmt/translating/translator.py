"""`Translator`: text in, text out.

A line or a passage is laid out as sentences (`layout`). Each is given slots and its usual capitals
(`sentence`), and searched for (`attempts`), if need be in pieces (`pipeline`). The same steps then
lead back, and `alignment` puts inline markup on the right words.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

import torch
from pydantic import ValidationError

from bgnmt.data.packing import join_pair
from bgnmt.decoding.batches import SearchSettings
from bgnmt.decoding.frozen import FrozenModel
from bgnmt.decoding.int8 import int8_pays
from bgnmt.decoding.scoring import PairScore, score_pairs
from bgnmt.errors import UserError
from bgnmt.model.folder import ModelFolder
from bgnmt.model.transformer import Transformer
from bgnmt.recipe import Recipe
from bgnmt.text.casing import Casing
from bgnmt.text.cleaning import normalize
from bgnmt.text.languages import base_code
from bgnmt.text.reading import MAX_LINE_BYTES, TextFile
from bgnmt.text.scripts import check_sides, learned_alphabet, script_of_language
from bgnmt.text.sentences import sentence_ends
from bgnmt.text.tokenizers import SPECIALS, Tokenizer
from bgnmt.translating.attempts import Attempts, run_directly
from bgnmt.translating.copies import Slots
from bgnmt.translating.doubts import log_doubts
from bgnmt.translating.glossary import Glossary
from bgnmt.translating.layout import Layout
from bgnmt.translating.passages import MarkTable, Part, TranslatedPassage
from bgnmt.translating.pipeline import Pipeline
from bgnmt.translating.translation import Translation
from bgnmt.translating.vocabulary import latin_tokens

Terms = Glossary | Mapping[str, str] | str | os.PathLike[str] | TextFile


class Options(TypedDict, total=False):
    """The keywords that translating takes. One that is left out, or is None, has its default."""

    to: str | None  # the target language, for a model that has several
    glossary: Terms | None  # a table's path, or a dict of terms and their translations
    beam: int | None  # this and the next default to the model's recipe
    length_penalty: float | None
    temperature: float | None  # with this, `top_k` or `top_p`, tokens are sampled
    top_k: int | None
    top_p: float | None
    seed: int | None  # a sample depends on this and on the sentence alone
    raw: bool | None  # the model's own words: no slots, no recasing and no second attempt


class Translator:
    """A model, or an ensemble of models, that translates and scores text."""

    def __init__(
        self,
        models: Sequence[Transformer],
        tokenizer: Tokenizer,
        recipe: Recipe,
        precision: str = "auto",
    ) -> None:
        self.models, self.tokenizer, self.recipe = models, tokenizer, recipe
        self.precision = precision
        self._frozen: dict[bool, list[FrozenModel]] = {}  # by whether their outputs are pruned
        self.context = min(model.context for model in models)
        self.folders: list[ModelFolder] = []
        self.directions = recipe.data.directions
        vocabulary = tokenizer.decode(range(len(SPECIALS), min(tokenizer.size, 2000)))
        self._alphabets = {s: learned_alphabet(s, vocabulary) for s, _ in self.directions}
        self._latin_targets = {
            target
            for _, target in self.directions
            if script_of_language(target) == "Latin" and learned_alphabet(target, vocabulary)
        }
        self._slots = Slots(tokenizer, recipe.data.slots)
        self.run: Callable[..., list[Any]] = run_directly

    @classmethod
    def load(
        cls, *paths: str | os.PathLike[str], device: str | None = None, precision: str = "auto"
    ) -> Self:
        """Load a model or run folder, or several that share a tokenizer as an ensemble.

        `device` defaults to a GPU if there is one. `precision` is fp32, bf16, int8 (CPU only), or
        auto, which scores in fp32 and searches in int8 where that is as good.
        """
        folders = [ModelFolder(Path(path)) for path in paths]
        if len({(f.tokenizer.stored, *f.recipe.data.directions) for f in folders}) != 1:
            raise UserError(
                "An ensemble needs models with one tokenizer and one direction. Train them on the "
                "same prepared data, or prepare with --tokenizer-from."
            )
        if precision not in ("auto", "fp32", "bf16", "int8"):
            raise UserError(f"The precision is auto, fp32, bf16 or int8, not {precision}.")
        device = device or ("cuda" if torch.cuda.is_available() and precision != "int8" else "cpu")
        if device != "cpu" and not (device.startswith("cuda") and torch.cuda.is_available()):
            raise UserError(f"The device {device} is not available. Use cpu, or cuda with a GPU.")
        if device != "cpu" and precision == "int8":
            raise UserError("int8 is for the CPU. On a GPU, use bf16.")
        dtype = torch.bfloat16 if precision == "bf16" else torch.float32
        models = [
            Transformer.from_weights(f.recipe, f.weights()).to(device, dtype) for f in folders
        ]
        translator = cls(models, folders[0].tokenizer, folders[0].recipe, precision)
        translator.folders = folders
        return translator

    def direction(self, to: str | None = None) -> tuple[str, str]:
        """Return the source and the target language for translating into `to`."""
        for matches in (str.__eq__, lambda one, other: base_code(one) == base_code(other)):
            for source, target in self.directions:
                if to is None or matches(target, str(to)):
                    return source, target
        targets = ", ".join(dict.fromkeys(target for _, target in self.directions))
        raise UserError(f"This model translates into {targets}, not into {to}.")

    def glossary(self, terms: Terms, to: str | None = None) -> Glossary:
        """Read a glossary once, to give it to many calls."""
        return Glossary.of(terms, self.direction(to))

    def translate(self, lines: Iterable[str], **options: Unpack[Options]) -> list[str]:
        """Return one translation for each line, and log the numbers of the doubtful ones."""
        results = [best for (best,) in self.n_best(lines, 1, **options)]
        log_doubts((n, doubt) for n, result in enumerate(results, 1) for doubt in result.doubts)
        return [result.text for result in results]

    def n_best(
        self, lines: Iterable[str], n: int, **options: Unpack[Options]
    ) -> list[list[Translation]]:
        """Return up to `n` translations of each line, best first, or `n` samples of it."""

        def as_text(translation: Translation, table: MarkTable) -> Translation:
            parts = table.passage(translation.text)
            return translation._replace(text="".join(getattr(p, "value", p) for p in parts))

        results = self._translate(_checked(lines), Layout.of_line, n, options)
        return [[as_text(each, table) for each in best] for best, table in results]

    def translate_passages(
        self, passages: Iterable[Sequence[Part]], **options: Unpack[Options]
    ) -> list[TranslatedPassage]:
        """Translate prose that has inline markup, as a document's reader finds it."""
        results = self._translate(list(passages), Layout.of_passage, 1, options)
        return [TranslatedPassage(table.passage(b.text), b.doubts) for (b,), table in results]

    def score(
        self, sources: Iterable[str], targets: Iterable[str], to: str | None = None
    ) -> list[PairScore | None]:
        """Return each pair's log-probability, or None for a pair longer than the context."""
        left, right = (list(map(normalize, _checked(side))) for side in (sources, targets))
        if len(left) != len(right):
            raise UserError(f"There are {len(left)} sources and {len(right)} targets.")
        encode, tag = self.tokenizer.encode, self.tokenizer.tag(self.direction(to)[1])
        pairs = [join_pair(tag + encode(s), encode(t)) for s, t in zip(left, right, strict=True)]
        return score_pairs(self.models, pairs, self.precision == "int8")

    def check_sides(
        self, pairs: Sequence[Sequence[str]], name: str = "the text", to: str | None = None
    ) -> None:
        """Refuse pairs whose sides are not in the alphabets of this model's languages."""
        source, target = self.direction(to)
        check_sides(pairs, source, target, name, self._alphabets[source] is not None)

    def _ensemble_for(self, target: str) -> list[FrozenModel]:
        """Return the models as search takes them. In int8, they skip other alphabets' tokens."""
        int8 = self.precision == "int8" or (
            self.precision == "auto" and all(map(int8_pays, self.models))
        )
        pruned = int8 and target in self._latin_targets
        if pruned not in self._frozen:
            tokens = latin_tokens(self.tokenizer) if pruned else None
            self._frozen[pruned] = [FrozenModel(model, int8, tokens) for model in self.models]
        return self._frozen[pruned]

    def _translate(
        self, inputs: list[Any], lay_out: Callable[..., Any], n: int, options: Options
    ) -> list[tuple[list[Translation], MarkTable]]:
        """Return each input's translations, and the table of the marks in them."""
        settings = self._search_settings(n, options)
        _, target = self.direction(options.get("to"))
        terms, raw = options.get("glossary"), bool(options.get("raw"))
        if raw and terms is not None:
            raise UserError("A raw translation uses no glossary. Give one or the other.")
        glossary = None if terms is None else self.glossary(terms, target)
        ensemble = self._ensemble_for(target)
        attempts = Attempts(ensemble, self.tokenizer, self._slots, target, settings, raw, self.run)

        tables = [MarkTable() for _ in inputs]
        results: dict[int, list[Translation]] = {}
        for source, numbers in self._by_source_language(inputs, target).items():
            find_ends = partial(sentence_ends, language=source, casing=Casing(self.tokenizer))
            layout = Layout(source, target, find_ends)
            pipeline = Pipeline(attempts, layout, source, self._alphabets[source], glossary)
            passages = [lay_out(layout, inputs[number], tables[number]) for number in numbers]
            run = pipeline.sample if settings.temperature else pipeline.translate
            results.update(zip(numbers, run(passages), strict=True))
        return [(results[number], table) for number, table in enumerate(tables)]

    def _by_source_language(self, inputs: list[Any], target: str) -> dict[str, list[int]]:
        """Group the inputs by which source language's alphabet most of their letters are in."""
        sources = [source for source, into in self.directions if into == target]
        if len(sources) == 1:
            return {sources[0]: list(range(len(inputs)))}
        groups: dict[str, list[int]] = {}
        for number, parts in enumerate(inputs):
            text = "".join(part for part in parts if isinstance(part, str))
            counts = [len(a.findall(text)) if (a := self._alphabets[s]) else 0 for s in sources]
            groups.setdefault(sources[counts.index(max(counts))], []).append(number)
        return groups

    def _search_settings(self, n: int, options: Options) -> SearchSettings:
        given = {name: value for name, value in options.items() if value is not None}
        given = {name: given[name] for name in given.keys() - {"to", "glossary", "raw"}}
        if given.keys() & {"temperature", "top_k", "top_p"}:
            if given.get("beam", 1) != 1:
                raise UserError("Sampling uses no beam. Give a temperature or a beam, not both.")
            given = {"temperature": 1.0, **given, "beam": 1}
        try:
            settings = SearchSettings.model_validate({**dict(self.recipe.decode), **given, "n": n})
        except ValidationError as error:
            problem = error.errors()[0]
            raise UserError(
                f"{problem['loc'][0]} cannot be {problem['input']!r}: {problem['msg'].lower()}."
            ) from None
        if settings.temperature is None and settings.n > settings.beam:
            return settings.model_copy(update={"beam": settings.n})
        return settings


def _checked(lines: Iterable[str]) -> list[str]:
    if isinstance(lines, str):
        raise UserError("Pass a list of lines, not one string.")
    lines = list(lines)
    for number, line in enumerate(lines, start=1):
        if not isinstance(line, str):
            raise UserError(f"Line {number} is {line!r:.40}, which is not text.")
        try:
            size = len(line.encode())
        except UnicodeEncodeError:
            raise UserError(f"Line {number} holds half of a surrogate pair.") from None
        if size > MAX_LINE_BYTES:
            raise UserError(f"Line {number} is longer than 1 MB. Split it into paragraphs.")
    return lines
