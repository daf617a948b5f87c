"""The second half of `prepare`: from chosen pairs to shards of shuffled, packed rows.

Each pair is dealt to a random shard's file on disk, and each shard is then shuffled on its own.
That mixes the whole corpus while one shard at a time is in memory.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from bgnmt.corpora.selection import Chunk, Corpus, Selection
from bgnmt.data.packing import fill_rows, join_pair, pack
from bgnmt.data.shards import BLOCK_ROWS, Shard, token_dtype, write_shard
from bgnmt.parallel import parallel_map
from bgnmt.progress import Progress
from bgnmt.recipe import DataSettings, TokenizerSettings
from bgnmt.text.tokenizers import BOS, TAG, Tokenizer

SUBWORD_SAMPLE_PAIRS = 500_000  # more would not change the common pieces


def count_words(selection: Selection, settings: TokenizerSettings) -> Counter[str]:
    every = 1 if settings.kind == "word" else math.ceil(selection.pairs / SUBWORD_SAMPLE_PAIRS)
    counts: Counter[str] = Counter()
    with Progress("Counting words", "chunks", len(selection.chunks)) as progress:
        for part in parallel_map(partial(_count_chunk, every), selection.chunks):
            counts.update(part)
            progress.advance()
    return counts


def _count_chunk(every: int, chunk: Chunk) -> Counter[str]:
    return Counter(" ".join(chain.from_iterable(chunk.pairs(chunk.keep)[::every])).split())


@dataclass
class ShardWriter:
    corpora: Sequence[Corpus]
    tokenizer: Tokenizer
    settings: DataSettings
    scratch: Path
    folder: Path

    def write(self, selection: Selection) -> tuple[list[Shard], int]:
        """Return the shards and their number of tokens. Drops the pairs that do not fit a row."""
        chunks = selection.chunks
        pairs = sum(int(chunk.keep.sum()) * self.corpora[chunk.corpus].weight for chunk in chunks)
        deal = partial(self._deal_chunk, math.ceil(pairs / self.settings.shard_pairs))
        tokens = 0
        with Progress("Encoding", "pairs", selection.pairs) as progress:
            for chunk, (fits, hands) in zip(chunks, parallel_map(deal, chunks), strict=True):
                chunk.keep[np.flatnonzero(chunk.keep)[~fits]] = False
                selection.dropped += Counter({"too long": int((~fits).sum())})
                for shard, hand in hands.items():
                    with (self.scratch / f"dealt-{shard:06d}").open("ab") as file:
                        file.write(hand.data)
                    tokens += len(hand)
                progress.advance(len(fits))

        shards, dealt = [], sorted(self.scratch.glob("dealt-*"))
        with Progress("Packing", "shards", len(dealt)) as progress:
            for written in parallel_map(self._pack_shard, enumerate(dealt)):
                shards.append(written)
                progress.advance()
        return shards, tokens

    def _deal_chunk(self, shards: int, chunk: Chunk) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        corpus, encode = self.corpora[chunk.corpus], self.tokenizer.encode
        tag = [TAG] if corpus.back_translated else []
        pairs = [join_pair(tag + encode(s), encode(t)) for s, t in chunk.pairs(chunk.keep)]
        fits = np.array([len(pair) <= self.settings.context for pair in pairs], dtype=bool)
        copies = np.repeat(np.flatnonzero(fits), corpus.weight)
        destinations = np.random.default_rng([0, chunk.number]).integers(shards, size=len(copies))
        hands: dict[int, list[int]] = {}
        for pair, shard in zip(copies.tolist(), destinations.tolist(), strict=True):
            hands.setdefault(shard, []).extend(pairs[pair])
        dtype = token_dtype(self.tokenizer.size)
        return fits, {shard: np.fromiter(hand, dtype, len(hand)) for shard, hand in hands.items()}

    def _pack_shard(self, job: tuple[int, Path]) -> Shard:
        number, dealt = job
        rng = np.random.default_rng([1, number])
        tokens = np.fromfile(dealt, token_dtype(self.tokenizer.size))
        starts = [*np.flatnonzero(tokens == BOS).tolist(), len(tokens)]
        pairs = [
            tokens[starts[n] : starts[n + 1]] for n in rng.permutation(len(starts) - 1).tolist()
        ]
        layout = pack(list(map(len, pairs)), self.settings.context, BLOCK_ROWS)
        rows = fill_rows(pairs, layout, self.settings.context)
        return write_shard(self.folder / f"train-{number:06d}.tar", rng.permutation(rows))
