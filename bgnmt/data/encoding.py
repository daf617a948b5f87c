"""The second half of `prepare`: from chosen pairs to shards of shuffled, packed rows.

Each pair is sent to a random shard's file on disk, and each shard is then shuffled on its own.
That mixes the whole corpus while one shard at a time is in memory.

Packed rows cannot be varied later. So the data is written in several copies, each with its own
slots, noise and segmentation, and epochs take the copies in turn.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bgnmt.corpora.chunks import Chunk
from bgnmt.corpora.inputs import Corpus
from bgnmt.corpora.selection import Reason, Selection
from bgnmt.data.examples import Examples
from bgnmt.data.packing import fill_rows, pack, split_pairs
from bgnmt.data.shards import BLOCK_ROWS, Shard, token_dtype, write_shard
from bgnmt.parallel import parallel_map
from bgnmt.progress import Progress
from bgnmt.recipe import DataSettings, Recipe, Settings, TokenizerSettings
from bgnmt.text.tokenizers import Tokenizer

SUBWORD_SAMPLE_PAIRS = 500_000  # more would not change the common pieces
VARIED_PAIRS = 500_000  # in all copies together, only so many are offered slots and noise
USUAL_COPIES = 4
MAX_CYCLE = 10  # copies, after which fractional weights have been fair to every pair
MAX_COPIES = 64
CHARACTERS_PER_TOKEN = 4  # roughly


def count_words(selection: Selection, settings: TokenizerSettings) -> Counter[str]:
    """Count the words of both languages, to learn a vocabulary from."""
    pairs = int(selection.keep.sum())
    every = 1 if settings.kind == "word" else math.ceil(pairs / SUBWORD_SAMPLE_PAIRS)
    counts: Counter[str] = Counter()
    with Progress("Counting words", "chunks", len(selection.chunks)) as progress:
        for part in parallel_map(partial(_count_chunk, every), selection.chunks):
            counts.update(part)
            progress.advance()
    return counts


def _count_chunk(every: int, chunk: Chunk) -> Counter[str]:
    return Counter(" ".join(chain.from_iterable(chunk.pairs(chunk.keep)[::every])).split())


def _is_learned_backwards(corpus: Corpus, settings: DataSettings) -> bool:
    """Whether a corpus is learned backwards too. Text that a model wrote is never a target."""
    return settings.both_directions and not corpus.back_translated


def epoch_size(selection: Selection) -> tuple[float, float]:
    """Return the examples and the characters that an epoch has on average."""
    examples = characters = 0.0
    for chunk in selection.chunks:
        corpus = selection.corpora[chunk.corpus]
        times = corpus.weight * (2 if _is_learned_backwards(corpus, selection.settings) else 1)
        examples += times * int(chunk.keep.sum())
        characters += times * int(chunk.lengths[chunk.keep].sum())
    return examples, characters


def count_copies(selection: Selection, settings: Settings) -> int:
    """Return how many differently drawn copies of the data are worth writing."""
    examples, characters = epoch_size(selection)
    tokens = math.ceil(characters / CHARACTERS_PER_TOKEN)
    recipe = Recipe.resolve(settings, tokens)
    wanted: list[float] = [1]
    if recipe.data.slots or recipe.data.noise:
        wanted.append(min(USUAL_COPIES, VARIED_PAIRS // examples))
    if recipe.data.bpe_dropout:  # one for each epoch
        train = recipe.train
        wanted.append(train.steps * train.batch_tokens / tokens if train.steps else train.epochs)
    # With a weight of 0.25, or of 1.75, a cycle of four epochs is fair to every pair.
    weights = [Fraction(corpus.weight).limit_denominator(1000) for corpus in selection.corpora]
    cycle = math.lcm(*(weight.denominator for weight in weights))
    if cycle > MAX_CYCLE:  # then be roughly fair, and leave no pair out
        cycle = math.ceil(max(USUAL_COPIES, *(1 / corpus.weight for corpus in selection.corpora)))
    return min(MAX_COPIES, cycle * math.ceil(max(wanted) / cycle))


class WrittenShards(NamedTuple):
    """What `ShardWriter` wrote."""

    shards: list[Shard]
    copies: list[int]  # the number of shards in each
    tokens: int  # in a copy, on average


@dataclass
class ShardWriter:
    """Encodes a selection's pairs into `folder`, by way of files in `scratch`."""

    corpora: Sequence[Corpus]
    tokenizer: Tokenizer
    settings: DataSettings
    copies: int
    scratch: Path
    folder: Path

    def write(self, selection: Selection) -> WrittenShards:
        """Write the shards, and drop from `selection` the pairs that do not fit a row."""
        chunks, (examples, _) = selection.chunks, epoch_size(selection)
        varied_share = min(1, VARIED_PAIRS / min(self.copies, USUAL_COPIES) / examples)
        shards_per_copy = math.ceil(examples / self.settings.shard_pairs)
        encode = partial(self._encode, shards_per_copy, varied_share)
        files, tokens = {}, 0
        with Progress("Encoding", "pairs", int(selection.keep.sum())) as progress:
            for chunk, (fits, parts) in zip(chunks, parallel_map(encode, chunks), strict=True):
                chunk.reasons[np.flatnonzero(chunk.keep)[~fits]] = Reason.TOO_LONG
                for (copy, shard), part in parts.items():
                    files[copy, shard] = self.scratch / f"tokens-{copy}-{shard}"
                    with files[copy, shard].open("ab") as file:
                        file.write(part.data)
                    tokens += len(part)
                progress.advance(len(fits))

        shards = []
        with Progress("Packing", "shards", len(files)) as progress:
            for written in parallel_map(self._pack, enumerate(files[key] for key in sorted(files))):
                shards.append(written)
                progress.advance()
        copies = list(Counter(copy for copy, _ in sorted(files)).values())
        return WrittenShards(shards, copies, tokens // max(1, len(copies)))

    def _encode(
        self, shards: int, varied_share: float, chunk: Chunk
    ) -> tuple[np.ndarray, dict[tuple[int, int], np.ndarray]]:
        """Return which of a chunk's pairs fit a row, and its tokens for each copy and shard."""
        corpus, directions = self.corpora[chunk.corpus], self._directions(chunk)
        fits = np.logical_and.reduce([direction.fits for direction in directions])
        parts = {}
        for copy in range(self.copies):
            times = _times_in_copy(corpus.weight, copy, int(fits.sum()), chunk.number)
            chosen = np.repeat(np.flatnonzero(fits), times).tolist()
            examples = []
            for direction in directions:
                seed = f"{chunk.number} {copy} {direction.languages}"
                examples += direction.draw(chosen, varied_share, seed)
            rng = np.random.default_rng([0, chunk.number, copy])
            by_shard = defaultdict[int, list[int]](list)
            destinations = rng.integers(shards, size=len(examples)).tolist()
            for example, shard in zip(examples, destinations, strict=True):
                by_shard[shard] += example
            for shard, tokens in by_shard.items():
                parts[copy, shard] = np.array(tokens, token_dtype(self.tokenizer.size))
        return fits, parts

    def _directions(self, chunk: Chunk) -> list[Examples]:
        corpus, pairs = self.corpora[chunk.corpus], chunk.pairs(chunk.keep)
        languages = corpus.language_pair(self.settings)
        rest = corpus.back_translated, self.tokenizer, self.settings
        directions = [Examples(pairs, languages, *rest)]
        if _is_learned_backwards(corpus, self.settings):
            directions.append(Examples([pair[::-1] for pair in pairs], languages[::-1], *rest))
        return directions

    def _pack(self, job: tuple[int, Path]) -> Shard:
        number, file = job
        rng = np.random.default_rng([1, number])
        pairs = split_pairs(np.fromfile(file, token_dtype(self.tokenizer.size)))
        pairs = [pairs[n] for n in rng.permutation(len(pairs)).tolist()]
        layout = pack(list(map(len, pairs)), self.settings.context, BLOCK_ROWS)
        rows = fill_rows(pairs, layout, self.settings.context)
        return write_shard(self.folder / f"train-{number:06d}.tar", rng.permutation(rows))


def _times_in_copy(weight: float, copy: int, pairs: int, seed: int) -> np.ndarray:
    """Return how often each pair is in a copy: with a weight of 1.5, once and twice by turns.

    Each copy adds the weight to a pair's credit, and each whole unit of credit is a showing.
    """
    credit = (np.random.default_rng([2, seed]).permutation(pairs) + 0.5) / max(1, pairs)
    return (np.floor(credit + (copy + 1) * weight) - np.floor(credit + copy * weight)).astype(int)
