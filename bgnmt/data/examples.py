"""From pairs of sentences to the token sequences that a model is trained on."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from random import Random

import numpy as np

from bgnmt.corpora.tables import Pair
from bgnmt.data.packing import join_pair, split_pairs
from bgnmt.recipe import DataSettings
from bgnmt.text.cleaning import without_speaker_note
from bgnmt.text.noise import vary_pair
from bgnmt.text.slots import has_slots
from bgnmt.text.tokenizers import TAG, SubwordTokenizer, Tokenizer


@dataclass
class Examples:
    """Some pairs in one direction, from which differently varied examples can be drawn."""

    pairs: Sequence[Pair]
    languages: Pair
    back_translated: bool
    tokenizer: Tokenizer
    settings: DataSettings

    def __post_init__(self) -> None:
        if self.settings.filter:
            self.pairs = [(s, without_speaker_note(s, t)) for s, t in self.pairs]
        self.tags = self.tokenizer.tag(self.languages[1]) + ([TAG] if self.back_translated else [])
        self.plain = [self._encode(*pair) for pair in self.pairs]
        self.fits = np.array([len(tokens) <= self.settings.context for tokens in self.plain], bool)

    def draw(self, chosen: list[int], varied_share: float, seed: str) -> list[list[int]]:
        """Return an example for each chosen index. One that outgrows its row stays plain."""
        settings, rng = self.settings, Random(seed)
        slots = settings.slots and has_slots(self.tokenizer)
        examples = [self.plain[index] for index in chosen]
        if slots or settings.noise:
            for place in rng.sample(range(len(chosen)), round(varied_share * len(chosen))):
                pair = self.pairs[chosen[place]]
                varied = vary_pair(*pair, rng, self.languages, slots, settings.noise)
                if varied != pair:
                    examples[place] = self._encode(*varied)
        if settings.bpe_dropout and examples:
            assert isinstance(self.tokenizer, SubwordTokenizer)
            tokens = np.fromiter(chain.from_iterable(examples), np.int64)
            generator = np.random.default_rng(rng.getrandbits(64))
            tokens = self.tokenizer.drop_merges(tokens, settings.bpe_dropout, generator)
            examples = [example.tolist() for example in split_pairs(tokens)]
        return [
            example if len(example) <= settings.context else self.plain[index]
            for example, index in zip(examples, chosen, strict=True)
        ]

    def _encode(self, source: str, target: str) -> list[int]:
        return join_pair(self.tags + self.tokenizer.encode(source), self.tokenizer.encode(target))
