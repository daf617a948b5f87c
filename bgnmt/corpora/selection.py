"""The first half of `prepare`: choosing the pairs to train and to validate on.

The text waits on disk in chunks. Memory holds 33 bytes for each pair.
"""

import hashlib
import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum, auto
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from bgnmt.corpora.chunks import (
    PAIR_KEY,
    SOURCE_KEY,
    TARGET_KEY,
    Chunk,
    longest_sentence,
    read_checked,
    write_chunks,
)
from bgnmt.corpora.inputs import Corpus, Inputs
from bgnmt.corpora.lengths import Slip, find_slips, lopsided
from bgnmt.corpora.tables import Pair
from bgnmt.errors import UserError
from bgnmt.recipe import DataSettings
from bgnmt.text.cleaning import normalize, sentence_key

log = logging.getLogger(__name__)

MAX_HELD_OUT_SHARE = 0.05
MAX_SLIPPED_SHARE = 0.05  # of a corpus: less than this is dropped, and more is an error


class Reason(IntEnum):
    """Why a pair is dropped. Only `filter` gives the last four."""

    EMPTY = auto()
    TOO_LONG = auto()
    UNTRANSLATED = auto()
    SLIPPED = auto()
    LOPSIDED = auto()
    DUPLICATE = auto()
    EXCLUDED = auto()
    HELD_OUT_FOR_VALIDATION = auto()
    IN_THE_VALIDATION_TEXT = auto()
    WRONG_LANGUAGE = auto()
    INCOMPLETE = auto()
    UNRELATED = auto()
    RANKED_LOW = auto()

    def __str__(self) -> str:
        return self.name.lower().replace("_", " ")


class ValidText(NamedTuple):
    """The pairs of one validation set."""

    name: str
    languages: Pair
    pairs: list[Pair]


class Selection:
    """All pairs of some corpora, each with the first reason that was found to drop it."""

    def __init__(self, corpora: Sequence[Corpus], settings: DataSettings, scratch: Path) -> None:
        """Read the corpora, and drop the pairs that are flawed in themselves."""
        self.corpora, self.settings = corpora, settings
        self.chunks = write_chunks(corpora, settings, scratch)
        self.keys = np.concatenate([chunk.keys for chunk in self.chunks])
        self.lengths = np.concatenate([chunk.lengths for chunk in self.chunks])
        self.reasons = np.zeros(len(self.keys), np.uint8)
        self.valid: list[ValidText] = []
        # Each chunk's arrays become views of the whole, so that a pair is dropped from both.
        self.spans: dict[int, slice] = {}  # by corpus
        for chunk, span in self.chunk_spans():
            chunk.keys, chunk.lengths = self.keys[span], self.lengths[span]
            chunk.reasons = self.reasons[span]
            self.spans[chunk.corpus] = slice(self.spans.get(chunk.corpus, span).start, span.stop)
        self.repeated = np.ones(len(self.keys), dtype=bool)
        self.repeated[np.unique(self.keys[:, PAIR_KEY], return_index=True)[1]] = False
        self._drop_flawed()

    def chunk_spans(self) -> Iterator[tuple[Chunk, slice]]:
        """Yield each chunk with its place among all pairs."""
        start = 0
        for chunk in self.chunks:
            yield chunk, slice(start, start + len(chunk.keys))
            start += len(chunk.keys)

    @property
    def keep(self) -> np.ndarray:
        """Marks the pairs that nothing has dropped so far."""
        return self.reasons == 0

    def drop(self, reason: Reason, unwanted: np.ndarray | bool, span: slice = slice(None)) -> None:
        """Drop the marked pairs of a span, unless they have been dropped already."""
        reasons = self.reasons[span]
        reasons[(reasons == 0) & unwanted] = reason

    def _drop_flawed(self) -> None:
        settings = self.settings
        self.drop(Reason.EMPTY, self.lengths.min(axis=1) == 0)
        self.drop(Reason.TOO_LONG, self.lengths.max(axis=1) > longest_sentence(settings))
        if settings.filter:
            self.drop(Reason.UNTRANSLATED, self.keys[:, SOURCE_KEY] == self.keys[:, TARGET_KEY])
        for corpus, span in zip(self.corpora, self.spans.values(), strict=True):
            lengths = self.lengths[span]
            for slip in _few_slips(corpus, lengths, MAX_SLIPPED_SHARE):
                log.warning(f"{_describe(slip, corpus)} Those pairs are dropped.")
                slipped = slice(span.start + slip.start, span.start + slip.stop)
                self.drop(Reason.SLIPPED, True, slipped)
            if settings.filter:
                self.drop(Reason.LOPSIDED, lopsided(lengths, settings.max_length_ratio), span)
        if settings.filter:
            self.drop(Reason.DUPLICATE, self.repeated)

    def pairs(self, every: int = 1) -> Iterator[Pair]:
        """Yield the pairs that are kept, or only every Nth of them."""
        kept = (pair for chunk in self.chunks for pair in chunk.pairs(chunk.keep))
        return islice(kept, 0, None, every)

    def having(self, sentences: Iterable[str]) -> np.ndarray:
        """Mark the pairs that have one of these sentences, case and punctuation aside."""
        keys = np.array([sentence_key(normalize(text)) for text in sentences], dtype=np.uint64)
        return np.isin(self.keys[:, SOURCE_KEY], keys) | np.isin(self.keys[:, TARGET_KEY], keys)

    def hold_out(self, languages: Pair) -> list[Pair]:
        """Set real pairs aside as if at random, but by their text alone, whatever their order."""
        eligible = self.keep & ~self.repeated
        for corpus, span in zip(self.corpora, self.spans.values(), strict=True):
            if corpus.back_translated or corpus.language_pair(self.settings) != languages:
                eligible[span] = False
        candidates = np.flatnonzero(eligible)
        count = min(self.settings.held_out, max(1, int(MAX_HELD_OUT_SHARE * len(candidates))))
        chosen = np.zeros(len(eligible), dtype=bool)
        chosen[candidates[np.argsort(self.keys[candidates, PAIR_KEY])[:count]]] = True
        self.drop(Reason.HELD_OUT_FOR_VALIDATION, chosen)
        parts = [(chunk, chosen[span]) for chunk, span in self.chunk_spans() if chosen[span].any()]
        return [pair for chunk, marks in parts for pair in chunk.pairs(marks)]

    def dropped(self) -> dict[str, int]:
        """Count the dropped pairs by reason."""
        counts = {str(reason): int((self.reasons == reason).sum()) for reason in Reason}
        return {reason: count for reason, count in sorted(counts.items()) if count}

    def list_dropped(self, file: IO[bytes]) -> None:
        """Write each dropped pair as a line of JSON, with its corpus, its number and the reason."""
        for chunk, span in self.chunk_spans():
            first = span.start - self.spans[chunk.corpus].start + 1
            indices = np.flatnonzero(chunk.reasons).tolist()
            for index, (source, target) in zip(indices, chunk.pairs(~chunk.keep), strict=True):
                record = {
                    "corpus": str(self.corpora[chunk.corpus]),
                    "pair": first + index,
                    "reason": str(Reason(chunk.reasons[index])),
                    "source": source,
                    "target": target,
                }
                line = json.dumps(record, ensure_ascii=False) + "\n"
                file.write(line.encode(errors="backslashreplace"))

    def checksum(self) -> str:
        """Return a checksum of the text and of what is chosen from it."""
        digest = hashlib.sha256(repr([(v.languages, v.pairs) for v in self.valid]).encode())
        for chunk in self.chunks:
            digest.update(f"{chunk.corpus} {chunk.checksum}".encode() + chunk.keep.tobytes())
        return digest.hexdigest()


def select_pairs(inputs: Inputs, settings: DataSettings, scratch: Path) -> Selection:
    """Choose the training pairs, none of which has a validation sentence or an excluded one."""
    # The small files come first, so that a mistake in one costs no waiting.
    valid = [read_valid(corpus, settings) for corpus in inputs.valid]
    excluded = [(file, file.sentences(settings)) for file in inputs.exclude]
    selection = Selection(inputs.train, settings, scratch)
    for file, sentences in excluded:
        found = selection.having(sentences)
        if not found.any():
            log.info(f"No training pair has a sentence of {file}.")
        selection.drop(Reason.EXCLUDED, found)
    if not valid:
        for languages in settings.language_pairs:
            if pairs := selection.hold_out(languages):
                valid.append(ValidText("held-out", languages, pairs))
    if not valid and selection.keep.any():
        raise UserError("There are no real pairs to hold out for validation. Give --valid.")
    sentences = {sentence for text in valid for pair in text.pairs for sentence in pair}
    selection.drop(Reason.IN_THE_VALIDATION_TEXT, selection.having(sentences))
    selection.valid = valid
    return selection


def read_valid(corpus: Corpus, settings: DataSettings) -> ValidText:
    """Read pairs to score a model on, as they are written."""
    pairs = [pair for part in read_checked(corpus, settings) for pair in part]
    _few_slips(corpus, np.array([(len(s), len(t)) for s, t in pairs]), max_share=0)
    name = Path(str(corpus.files[0])).name.partition(".")[0]
    return ValidText(name, corpus.language_pair(settings), pairs)


def _few_slips(corpus: Corpus, lengths: np.ndarray, max_share: float) -> list[Slip]:
    slips = find_slips(lengths)
    share = sum(slip.stop - slip.start for slip in slips) / len(lengths)
    if share > max_share:
        raise UserError(
            f"{_describe(slips[0], corpus)} In all, {min(1, share):.0%} of the pairs are "
            "misaligned. Look there for a line that one side lacks, or has cut in two."
        )
    return slips


def _describe(slip: Slip, corpus: Corpus) -> str:
    unit = "line" if len(corpus.files) == 2 else "pair"
    return (
        f"The sides of {corpus} slip near {unit} {slip.start + 1:,}: from there to about {unit} "
        f"{slip.stop:,}, each source's translation seems to stand {abs(slip.shift)} {unit}(s) "
        f"{'below' if slip.shift > 0 else 'above'} it."
    )
