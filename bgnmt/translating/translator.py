"""`Translator`: text in, text out."""

import logging
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch

from bgnmt.data.packing import join_pair
from bgnmt.decoding.decoder import Network
from bgnmt.decoding.scoring import PairScore, score_pairs
from bgnmt.decoding.search import Hypothesis, Sampling, length_limit, score, search
from bgnmt.errors import UserError
from bgnmt.model.folder import ModelFolder
from bgnmt.model.transformer import Transformer
from bgnmt.recipe import Recipe
from bgnmt.text.cleaning import fingerprint, normalize
from bgnmt.text.reading import MAX_LINE_BYTES
from bgnmt.text.scripts import check_sides, learned_alphabet
from bgnmt.text.sentences import halve, split_sentences
from bgnmt.text.tokenizers import BOS, SPECIALS, Tokenizer
from bgnmt.translating.layout import Line, is_verbatim

log = logging.getLogger(__name__)

# A batch holds as many sentences as fit in this much cache, were each to reach its length limit.
CACHE_BYTES = {"cpu": 2**29, "cuda": 2**33}
MAX_BEAMS = {"cpu": 512, "cuda": 8192}


class Translation(NamedTuple):
    text: str
    score: float  # log_probability / tokens ** length_penalty
    log_probability: float
    tokens: int
    complete: bool  # False if the model was still going at the length limit


@dataclass(frozen=True)
class _Options:
    beam: int
    length_penalty: float
    count: int
    temperature: float | None  # None: search, do not sample
    seed: int


class Translator:
    def __init__(
        self,
        models: Sequence[Transformer],
        tokenizer: Tokenizer,
        recipe: Recipe,
        int8: bool = False,
    ) -> None:
        self.models, self.tokenizer, self.recipe, self.int8 = models, tokenizer, recipe, int8
        self.context = min(model.context for model in models)
        self.folders: list[ModelFolder] = []
        vocabulary = tokenizer.decode(range(len(SPECIALS), min(tokenizer.size, 2000)))
        self._alphabet = learned_alphabet(recipe.data.source, vocabulary)

    @classmethod
    def load(
        cls, *paths: str | os.PathLike[str], device: str | None = None, precision: str = "fp32"
    ) -> Self:
        """Load a model or run folder, or several that share a tokenizer as an ensemble.

        `device` defaults to a GPU if there is one. `precision` is fp32, bf16, or int8 (CPU only).
        """
        folders = [ModelFolder(Path(path)) for path in paths]
        if (
            len({(f.tokenizer.stored, f.recipe.data.source, f.recipe.data.target) for f in folders})
            != 1
        ):
            raise UserError(
                "An ensemble needs models with one tokenizer and one direction. Train them on the "
                "same prepared data, or prepare with --tokenizer-from."
            )
        if precision not in ("fp32", "bf16", "int8"):
            raise UserError(f"The precision is fp32, bf16 or int8, not {precision}.")
        device = device or ("cuda" if torch.cuda.is_available() and precision != "int8" else "cpu")
        if device != "cpu" and not (device.startswith("cuda") and torch.cuda.is_available()):
            raise UserError(f"The device {device} is not available. Use cpu, or cuda with a GPU.")
        if device != "cpu" and precision == "int8":
            raise UserError("int8 is for the CPU. On a GPU, use bf16.")
        dtype = torch.bfloat16 if precision == "bf16" else torch.float32
        models = [
            Transformer.from_weights(f.recipe, f.weights()).to(device, dtype) for f in folders
        ]
        translator = cls(models, folders[0].tokenizer, folders[0].recipe, precision == "int8")
        translator.folders = folders
        return translator

    def translate(
        self,
        lines: Iterable[str],
        *,
        beam: int | None = None,
        length_penalty: float | None = None,
        temperature: float | None = None,
        seed: int = 1,
    ) -> list[str]:
        """Return one translation for each line. A blank line gives an empty one.

        `beam` and `length_penalty` default to the model's recipe. With a `temperature`, tokens are
        sampled, and the result depends on the seed and the sentence alone.
        """
        results = self.n_best(
            lines, 1, beam=beam, length_penalty=length_penalty, temperature=temperature, seed=seed
        )
        if cut := sum(not best.complete for (best,) in results):
            log.warning(
                f"The model did not finish {cut} line(s): it was stopped at the length limit."
            )
        copied = sum(not best.tokens and len(best.text.split()) > 2 for (best,) in results)
        if 2 * copied > len(results):
            log.warning(
                f"{copied} line(s) do not look like {self.recipe.data.source}, and were copied."
            )
        return [best.text for (best,) in results]

    def n_best(
        self,
        lines: Iterable[str],
        n: int,
        *,
        beam: int | None = None,
        length_penalty: float | None = None,
        temperature: float | None = None,
        seed: int = 1,
    ) -> list[list[Translation]]:
        """Return up to `n` translations of each line, best first, or `n` samples of it."""
        defaults = self.recipe.decode
        if (
            n < 1
            or (beam is not None and beam < 1)
            or (temperature is not None and temperature <= 0)
        ):
            raise UserError("The beam, the temperature and n must be above 0.")
        if temperature and beam not in (None, 1):
            raise UserError("Sampling uses no beam. Give a temperature or a beam, not both.")
        options = _Options(
            beam=1 if temperature else max(n, beam or defaults.beam),
            length_penalty=defaults.length_penalty if length_penalty is None else length_penalty,
            count=1 if temperature else n,
            temperature=temperature,
            seed=seed,
        )
        parsed = [Line.parse(line) for line in _normalized(lines)]
        groups = [split_sentences(line.text) or [""] for line in parsed]
        if temperature:
            seeds = (fingerprint(f"{seed} {draw}") for draw in range(n))
            samples = [self._translate_groups(groups, replace(options, seed=s)) for s in seeds]
            results = [[best for (best,) in line] for line in zip(*samples, strict=True)]
        else:
            results = self._translate_groups(groups, options)
        return [
            [each._replace(text=line.before + each.text + line.after) for each in translations]
            for line, translations in zip(parsed, results, strict=True)
        ]

    def score(self, sources: Iterable[str], targets: Iterable[str]) -> list[PairScore | None]:
        """Return each pair's log-probability, or None for a pair longer than the context."""
        left, right = _normalized(sources), _normalized(targets)
        if len(left) != len(right):
            raise UserError(f"There are {len(left)} sources and {len(right)} targets.")
        encode = self.tokenizer.encode
        pairs = [join_pair(encode(s), encode(t)) for s, t in zip(left, right, strict=True)]
        return score_pairs(self.models, pairs)

    def check_sides(self, pairs: Sequence[Sequence[str]], name: str = "the text") -> None:
        """Refuse pairs whose sides are not in the alphabets of this model's languages."""
        languages = self.recipe.data
        check_sides(pairs, languages.source, languages.target, name, self._alphabet is not None)

    @cached_property
    def _networks(self) -> list[Network]:
        return [Network(model, self.int8) for model in self.models]

    def _translate_groups(
        self, groups: Sequence[Sequence[str]], options: _Options
    ) -> list[list[Translation]]:
        """Translate groups of pieces, and join the translations within each group."""
        pieces = list(dict.fromkeys(piece for group in groups for piece in group))
        done = {
            p: [Translation(p, 0.0, 0.0, 0, True)] for p in pieces if is_verbatim(p, self._alphabet)
        }
        if rest := [piece for piece in pieces if piece not in done]:
            done |= self._translate_pieces(rest, options)
        join = partial(_join, options=options)
        return [reduce(join, [done[piece] for piece in group]) for group in groups]

    def _translate_pieces(
        self, pieces: list[str], options: _Options
    ) -> dict[str, list[Translation]]:
        sources = {piece: [BOS, *self.tokenizer.encode(piece)] for piece in pieces}
        fitting = [p for p in pieces if 2 * len(sources[p]) <= self.context or len(p) == 1]
        done = {}
        for batch in self._batches({piece: len(sources[piece]) for piece in fitting}, options.beam):
            found = search(
                self._networks,
                [sources[piece] for piece in batch],
                options.beam,
                options.length_penalty,
                self._sampling(batch, options),
            )
            for piece, hypotheses in zip(batch, found, strict=True):
                best = hypotheses[0]
                out_of_room = len(sources[piece]) + best.length + 1 >= self.context
                if best.complete or not out_of_room or len(piece) == 1:
                    done[piece] = _best(
                        (self._text(piece, h, options) for h in hypotheses), options
                    )
        # What was too long for the context, before or during its translation, goes in two halves.
        too_long = [piece for piece in pieces if piece not in done]
        halves = self._translate_groups([halve(piece) for piece in too_long], options)
        return done | dict(zip(too_long, halves, strict=True))

    def _batches(self, lengths: dict[str, int], beam: int) -> Iterator[list[str]]:
        """Group sentences of like length, so that they have little padding and end together."""
        like = self.models[0].embedding
        numbers = sum(2 * model.settings.layers * model.settings.width for model in self.models)
        budget = torch.cuda.mem_get_info(like.device)[0] if like.is_cuda else math.inf
        budget = min(budget / 3, CACHE_BYTES[like.device.type])
        most_slots = int(budget) // (numbers * like.element_size())
        pieces = sorted(lengths, key=lengths.__getitem__, reverse=True)
        while pieces:
            longest = lengths[pieces[0]]
            slots = longest + beam * min(length_limit(longest, 2**30), self.context)
            size = max(1, min(most_slots // slots, MAX_BEAMS[like.device.type] // beam))
            yield pieces[:size]
            del pieces[:size]

    def _sampling(self, pieces: list[str], options: _Options) -> Sampling | None:
        if options.temperature is None:
            return None
        generators = (np.random.default_rng([options.seed, fingerprint(p)]) for p in pieces)
        draws = np.stack([rng.random(self.context, dtype=np.float32) for rng in generators])
        return Sampling(torch.from_numpy(draws), options.temperature)

    def _text(self, source: str, hypothesis: Hypothesis, options: _Options) -> Translation:
        tokens, log_p, length, complete = hypothesis
        text = self.tokenizer.decode(tokens, source, self.recipe.data.target)
        return Translation(
            text, score(log_p, length, options.length_penalty), log_p, length, complete
        )


def _normalized(lines: Iterable[str]) -> list[str]:
    if isinstance(lines, str):
        raise UserError("Pass a list of lines, not one string.")
    lines = list(lines)
    for number, line in enumerate(lines, start=1):
        if len(line.encode()) > MAX_LINE_BYTES:
            raise UserError(f"Line {number} is longer than 1 MB. Split it into paragraphs.")
    return list(map(normalize, lines))


def _join(
    left: list[Translation], right: list[Translation], options: _Options
) -> list[Translation]:
    def joined(a: Translation, b: Translation) -> Translation:
        log_p, tokens = a.log_probability + b.log_probability, a.tokens + b.tokens
        rating = score(log_p, tokens, options.length_penalty)
        return Translation(
            f"{a.text} {b.text}".strip(), rating, log_p, tokens, a.complete and b.complete
        )

    return _best((joined(a, b) for a in left for b in right), options)


def _best(translations: Iterable[Translation], options: _Options) -> list[Translation]:
    """Keep the best few. Different tokens can spell one text, which then counts once."""
    distinct: dict[str, Translation] = {}
    for translation in sorted(translations, key=lambda t: t.score, reverse=True):
        distinct.setdefault(translation.text, translation)
    return list(distinct.values())[: options.count]
