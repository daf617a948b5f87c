"""The first half of `prepare`: cleaning corpora, and choosing the pairs to train and validate on.

The cleaned text waits on disk in chunks. Memory holds three 64-bit keys for each pair.
"""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import compress, islice
from pathlib import Path

import numpy as np

from bgnmt.corpora.formats import read_pairs
from bgnmt.errors import UserError
from bgnmt.parallel import parallel_map
from bgnmt.progress import Progress
from bgnmt.recipe import DataSettings
from bgnmt.text.cleaning import fingerprint, flaw, normalize, sentence_key
from bgnmt.text.reading import TextFile
from bgnmt.text.scripts import check_sides

log = logging.getLogger(__name__)

Pair = tuple[str, ...]

CHUNK_PAIRS = 4000
MAX_HELD_OUT_SHARE = 0.05
SOURCE_KEY, TARGET_KEY, PAIR_KEY = range(3)


@dataclass(frozen=True)
class Corpus:
    files: tuple[TextFile, ...]  # the two sides, or one tab-separated file
    columns: tuple[str, str] = ("1", "2")
    weight: int = 1
    back_translated: bool = False

    def __str__(self) -> str:
        return " and ".join(map(str, self.files))

    def chunks(self, settings: DataSettings) -> Iterator[list[Pair]]:
        pairs = read_pairs(self.files, (settings.source, settings.target), self.columns)
        chunk = list(islice(pairs, CHUNK_PAIRS))
        if not chunk:
            raise UserError(f"There is no text in {self}.")
        check_sides(chunk, settings.source, settings.target, str(self))
        while chunk:
            yield chunk
            chunk = list(islice(pairs, CHUNK_PAIRS))


@dataclass
class Chunk:
    """Cleaned pairs of one corpus, in a file."""

    number: int
    corpus: int
    path: Path
    dropped: Counter[str] = field(default_factory=Counter)
    keys: np.ndarray = field(init=False)  # [pairs, 3]
    keep: np.ndarray = field(init=False)  # [pairs]
    checksum: str = ""

    def pairs(self, chosen: np.ndarray) -> list[Pair]:
        lines = self.path.read_bytes().decode().split("\n")
        return [tuple(line.split("\t")) for line in compress(lines, chosen.tolist())]


@dataclass
class Selection:
    chunks: list[Chunk]
    valid: list[Pair]
    dropped: Counter[str]

    @property
    def pairs(self) -> int:
        return sum(int(chunk.keep.sum()) for chunk in self.chunks)

    def checksum(self) -> str:
        digest = hashlib.sha256(repr(self.valid).encode())
        for chunk in self.chunks:
            digest.update(f"{chunk.corpus} {chunk.checksum}".encode() + chunk.keep.tobytes())
        return digest.hexdigest()


def select_pairs(
    corpora: Sequence[Corpus],
    valid: Corpus | None,
    exclude: Sequence[TextFile],
    settings: DataSettings,
    scratch: Path,
) -> Selection:
    # The small files come first, so that a mistake in one costs no waiting.
    valid_pairs = [pair for chunk in valid.chunks(settings) for pair in chunk] if valid else []
    excluded = _keys_of([sentence for file in exclude for sentence in _to_exclude(file)])
    chunks = _clean_corpora(corpora, settings, scratch)
    dropped = sum((chunk.dropped for chunk in chunks), Counter[str]())

    sizes = [len(chunk.keys) for chunk in chunks]
    keys = np.concatenate([chunk.keys for chunk in chunks])
    keep = np.ones(len(keys), dtype=bool)
    by_chunk = partial(np.split, indices_or_sections=np.cumsum(sizes)[:-1])
    for chunk, its_keys, its_keep in zip(chunks, by_chunk(keys), by_chunk(keep), strict=True):
        chunk.keys, chunk.keep = its_keys, its_keep  # views: they follow what is dropped below

    def drop(reason: str, unwanted: np.ndarray) -> None:
        dropped[reason] += int((keep & unwanted).sum())
        keep[unwanted] = False

    def either_side_in(sentences: np.ndarray) -> np.ndarray:
        return np.isin(keys[:, SOURCE_KEY], sentences) | np.isin(keys[:, TARGET_KEY], sentences)

    repeated = np.ones(len(keys), dtype=bool)
    repeated[np.unique(keys[:, PAIR_KEY], return_index=True)[1]] = False
    if settings.filter:
        drop("duplicate", repeated)
    drop("excluded", either_side_in(excluded))
    if exclude and not dropped["excluded"]:
        log.info(f"No training pair has a sentence of {', '.join(map(str, exclude))}.")
    if valid is None:
        real = np.repeat([not corpora[chunk.corpus].back_translated for chunk in chunks], sizes)
        held_out = _lowest_keys(keys[:, PAIR_KEY], keep & real & ~repeated, settings.held_out)
        drop("held out for validation", held_out)
        for chunk, chosen in zip(chunks, by_chunk(held_out), strict=True):
            valid_pairs += chunk.pairs(chosen) if chosen.any() else []
    drop("in the validation text", either_side_in(_keys_of([s for p in valid_pairs for s in p])))
    if not valid_pairs and keep.any():
        raise UserError("There are no real pairs to hold out for validation. Give --valid.")
    return Selection(chunks, valid_pairs, +dropped)


def _clean_corpora(corpora: Sequence[Corpus], settings: DataSettings, scratch: Path) -> list[Chunk]:
    raw = ((n, pairs) for n, corpus in enumerate(corpora) for pairs in corpus.chunks(settings))
    jobs = ((Chunk(i, n, scratch / f"chunk-{i}"), pairs) for i, (n, pairs) in enumerate(raw))
    chunks = []
    with Progress("Cleaning", "pairs") as progress:
        for chunk in parallel_map(partial(_clean_chunk, settings), jobs):
            chunks.append(chunk)
            progress.advance(len(chunk.keys) + chunk.dropped.total())
    return chunks


def _clean_chunk(settings: DataSettings, job: tuple[Chunk, list[Pair]]) -> Chunk:
    chunk, pairs = job
    lines, keys = [], []
    for raw_source, raw_target in pairs:
        source, target = normalize(raw_source), normalize(raw_target)
        source_key, target_key = sentence_key(source), sentence_key(target)
        if reason := flaw(source, target, source_key == target_key, settings):
            chunk.dropped[reason] += 1
        else:
            lines.append(f"{source}\t{target}")
            keys.append((source_key, target_key, fingerprint(lines[-1])))
    text = "\n".join(lines).encode()
    chunk.path.write_bytes(text)
    chunk.checksum = hashlib.sha256(text).hexdigest()
    chunk.keys = np.array(keys, dtype=np.uint64).reshape(-1, 3)
    return chunk


def _to_exclude(file: TextFile) -> set[str]:
    """Return a file's lines, and their cells in case it is a table."""
    if file.path and ".csv" in map(str.lower, file.path.suffixes):
        raise UserError(f"--exclude cannot read {file}. Save it with tabs between the columns.")
    sentences = {part for line in file.lines() for part in (line, *line.split("\t"))}
    if not any(map(str.strip, sentences)):
        raise UserError(f"There is no text in {file}, so it would exclude nothing.")
    return sentences


def _keys_of(sentences: list[str]) -> np.ndarray:
    return np.array([sentence_key(normalize(text)) for text in sentences], dtype=np.uint64)


def _lowest_keys(keys: np.ndarray, eligible: np.ndarray, most: int) -> np.ndarray:
    """Choose pairs as if at random, but by their text alone and whatever their order."""
    candidates = np.flatnonzero(eligible)
    count = min(most, max(1, int(MAX_HELD_OUT_SHARE * len(candidates))))
    chosen = np.zeros(len(keys), dtype=bool)
    chosen[candidates[np.argsort(keys[candidates])[:count]]] = True
    return chosen
