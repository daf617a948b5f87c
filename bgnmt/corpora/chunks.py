"""Reading corpora into chunks: normalised text that waits on disk, with a few numbers per pair."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np

from bgnmt.corpora.inputs import Corpus
from bgnmt.corpora.tables import Pair
from bgnmt.errors import UserError
from bgnmt.parallel import parallel_map
from bgnmt.progress import Progress
from bgnmt.recipe import DataSettings
from bgnmt.text.cleaning import fingerprint, normalize, sentence_key, tokenized_notice
from bgnmt.text.scripts import check_languages, check_sides

log = logging.getLogger(__name__)

CHUNK_PAIRS = 4000
CHUNK_CHARACTERS = 4_000_000
MAX_CHARACTERS_PER_TOKEN = 32  # a longer sentence cannot fit a row, so only its start is kept
SOURCE_KEY, TARGET_KEY, PAIR_KEY = range(3)


@dataclass
class Chunk:
    """Consecutive pairs of one corpus, in a file."""

    number: int
    corpus: int
    path: Path
    keys: np.ndarray = field(init=False)  # [pairs, 3]: hashes of each side and of the pair
    lengths: np.ndarray = field(init=False)  # [pairs, 2], in characters
    reasons: np.ndarray = field(init=False)  # [pairs]: why each is dropped, or 0
    checksum: str = ""

    @property
    def keep(self) -> np.ndarray:
        """Marks the pairs that nothing has dropped so far."""
        return self.reasons == 0

    def pairs(self, chosen: np.ndarray) -> list[Pair]:
        """Read the pairs that `chosen` marks."""
        lines = compress(self.path.read_bytes().decode().split("\n"), chosen.tolist())
        return [(source, target) for source, target in (line.split("\t") for line in lines)]


def read_checked(corpus: Corpus, settings: DataSettings) -> Iterator[list[Pair]]:
    """Yield a corpus in parts, and stop at one whose sides are not in their languages."""
    languages = corpus.language_pair(settings)
    labels_hold, done = True, 0
    for part in _parts(corpus.pairs(settings)):
        if done == 0:
            labels_hold = check_sides(part, *languages, str(corpus))
            if labels_hold:
                check_languages(part, *languages, str(corpus))
            notices = (tokenized_notice(side, str(corpus)) for side in zip(*part, strict=True))
            if notice := next(filter(None, notices), None):
                log.warning(notice)
        elif labels_hold and len(part) > CHUNK_PAIRS / 4:  # as when files were joined wrongly
            check_sides(part, *languages, f"{corpus} after pair {done:,}")
        done += len(part)
        yield part
    if not done:
        raise UserError(f"There is no text in {corpus}.")


def _parts(pairs: Iterator[Pair]) -> Iterator[list[Pair]]:
    part, characters = [], 0
    for pair in pairs:
        part.append(pair)
        characters += len(pair[0]) + len(pair[1])
        if len(part) == CHUNK_PAIRS or characters > CHUNK_CHARACTERS:
            yield part
            part, characters = [], 0
    if part:
        yield part


def write_chunks(corpora: Sequence[Corpus], settings: DataSettings, scratch: Path) -> list[Chunk]:
    """Normalise the corpora into files in `scratch`."""
    raw = ((n, part) for n, corpus in enumerate(corpora) for part in read_checked(corpus, settings))
    jobs = ((Chunk(i, n, scratch / f"chunk-{i}"), part) for i, (n, part) in enumerate(raw))
    chunks = []
    with Progress("Cleaning", "pairs") as progress:
        for chunk in parallel_map(partial(_write_chunk, longest_sentence(settings) + 1), jobs):
            chunks.append(chunk)
            progress.advance(len(chunk.keys))
    return chunks


def longest_sentence(settings: DataSettings) -> int:
    """Return the most characters that a sentence may have."""
    return MAX_CHARACTERS_PER_TOKEN * settings.context


def _write_chunk(cut_at: int, job: tuple[Chunk, list[Pair]]) -> Chunk:
    chunk, pairs = job
    lines, keys, lengths = [], [], []
    for raw_source, raw_target in pairs:
        source, target = normalize(raw_source)[:cut_at], normalize(raw_target)[:cut_at]
        lines.append(f"{source}\t{target}")
        keys.append((sentence_key(source), sentence_key(target), fingerprint(lines[-1])))
        lengths.append((len(source), len(target)))
    text = "\n".join(lines).encode()
    chunk.path.write_bytes(text)
    chunk.checksum = hashlib.sha256(text).hexdigest()
    chunk.keys, chunk.lengths = np.array(keys, np.uint64), np.array(lengths, np.uint32)
    return chunk
