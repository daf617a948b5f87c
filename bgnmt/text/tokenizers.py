"""The word-level and the subword tokenizers. All take normalised text.

None lets a token span a space. So they learn from word counts, and they encode each distinct word
once and remember it.
"""

import io
import json
import logging
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
import sentencepiece

from bgnmt.errors import UserError
from bgnmt.recipe import TokenizerSettings
from bgnmt.text.cleaning import normalize
from bgnmt.text.morphemes import BOUNDARY, ENDINGS, mark_ending
from bgnmt.text.scripts import romanize, script_of_language

log = logging.getLogger(__name__)

# No text encodes to these, however it is spelt. TAG marks a back-translated source.
SPECIALS = ["<pad>", "<unk>", "<s>", "<sep>", "</s>", "<bt>"]
PAD, UNK, BOS, SEP, EOS, TAG = range(len(SPECIALS))

# A model with several target languages has a marker for each, such as <2en>, after the SPECIALS.
_LANGUAGE_TAG = re.compile(r"<2(.+)>")

CACHED_WORDS = 2**18
MAX_CACHED_LETTERS = 40


class _WordCache(dict[str, list[int]]):
    """Each word's tokens. It forgets all when it is full, and never keeps a very long word."""

    def __init__(self, encode_word: Callable[[str], list[int]]) -> None:
        self.encode_word = encode_word

    def __missing__(self, word: str) -> list[int]:
        tokens = self.encode_word(word)
        if len(self) >= CACHED_WORDS:
            self.clear()
        if len(word) <= MAX_CACHED_LETTERS:
            self[word] = tokens
        return tokens


class Tokenizer:
    """Turns text into token ids and back. `stored` is the content of its file."""

    file_name: str

    def __init__(self, stored: bytes, pieces: list[str]) -> None:
        self.stored, self.pieces, self.size = stored, pieces, len(pieces)
        self.ids = {piece: token for token, piece in enumerate(pieces)}
        self.tags: dict[str, int] = {}  # by target language
        for token in range(len(SPECIALS), self.size):
            if not (match := _LANGUAGE_TAG.fullmatch(pieces[token])):
                break
            self.tags[match[1]] = token
        self._cache = _WordCache(self._encode_word)

    def encode(self, text: str) -> list[int]:
        """Return the tokens of a normalised text."""
        return list(chain.from_iterable(map(self._cache.__getitem__, text.split())))

    def tag(self, language: str) -> list[int]:
        """Return what opens a source that is to go into `language`: its marker, or nothing."""
        return [self.tags[language]] if self.tags else []

    def decode(self, tokens: Sequence[int], source: str = "", language: str = "") -> str:
        """Return the text of `tokens`, which may be a translation of `source` into `language`."""
        raise NotImplementedError

    def _encode_word(self, word: str) -> list[int]:
        raise NotImplementedError

    def save(self, folder: Path) -> None:
        """Write the tokenizer's file into a folder."""
        (folder / self.file_name).write_bytes(self.stored)

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return type(self), (self.stored,)


class WordTokenizer(Tokenizer):
    """Words and punctuation marks. A mark records on which sides it touches its neighbours.

    So "(it's)" is "(+", "it", "+'+", "s", "+)", with GLUE for "+", and decoding needs no rules
    of any one language.
    """

    file_name = "vocabulary.json"
    GLUE = "\u2060"  # normalised text never holds it
    _PIECE = re.compile(r"\w+|(?P<mark>\S)")

    def __init__(self, stored: bytes) -> None:
        super().__init__(stored, json.loads(stored))

    @classmethod
    def learn(
        cls,
        counts: Counter[str],
        min_count: int,
        markers: Sequence[str] = (),
        size: int | None = None,
    ) -> Self:
        """Keep the commonest words that occur `min_count` times, up to `size` tokens in all."""
        pieces: Counter[str] = Counter()
        for word, count in counts.items():
            for piece in cls._split(word):
                pieces[piece] += count
        known = sorted((-count, piece) for piece, count in pieces.items() if count >= min_count)
        if not known:
            raise UserError(f"No word occurs {min_count} times. Lower tokenizer.min_count.")
        words = [*SPECIALS, *markers, *(piece for _, piece in known)][:size]
        return cls(json.dumps(words, ensure_ascii=False, indent=0).encode())

    @classmethod
    def _split(cls, word: str) -> list[str]:
        pieces = []
        for match in cls._PIECE.finditer(word):
            left = cls.GLUE if match["mark"] and match.start() > 0 else ""
            right = cls.GLUE if match["mark"] and match.end() < len(word) else ""
            pieces.append(left + match[0] + right)
        return pieces

    def _encode_word(self, word: str) -> list[int]:
        return [self.ids.get(piece, UNK) for piece in self._split(word)]

    def decode(self, tokens: Sequence[int], source: str = "", language: str = "") -> str:
        """Join the words. Each unknown token becomes the source's next unknown name."""
        names = iter(self._unknown_names(source, language) if UNK in tokens else [])
        tokens = [token for token in tokens if token not in self.tags.values()]
        words = [next(names, "") if token == UNK else self.pieces[token] for token in tokens]
        return normalize(re.sub(f" *{self.GLUE} *", "", " ".join(words)))

    def _unknown_names(self, source: str, language: str) -> list[str]:
        """Return the source's unknown names and numbers, which stand in for unknown tokens."""
        words = re.findall(r"\w+", source)
        names = [
            word
            for index, word in enumerate(words)
            if word not in self.ids
            and (index > 0 or word.lower() not in self.ids)  # a capital may only open the sentence
            and (word[0].isupper() or re.search(r"\d", word))
        ]
        return list(map(romanize, names)) if script_of_language(language) == "Latin" else names


class SubwordTokenizer(Tokenizer):
    """SentencePiece's BPE or unigram pieces, with bytes for characters that have no piece."""

    file_name = "sentencepiece.model"
    own_symbols: Sequence[str] = ()

    def __init__(self, stored: bytes) -> None:
        self.processor = sentencepiece.SentencePieceProcessor(model_proto=stored)
        super().__init__(stored, self.processor.id_to_piece(list(range(len(self.processor)))))

    @classmethod
    def learn(
        cls,
        counts: Counter[str],
        kind: str,
        size: int,
        markers: Sequence[str] = (),
        symbols: Sequence[str] = (),
    ) -> Self:
        """Learn `size` pieces, or as many as a small corpus gives.

        No text encodes to one of the `markers`. Each of the `symbols` is always a token of its own.
        """
        stored = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=(f"{cls._marked(word)}\t{n}" for word, n in counts.items()),
                input_format="tsv",
                model_writer=stored,
                model_type=kind,
                vocab_size=size,
                hard_vocab_limit=False,
                normalization_rule_name="identity",
                character_coverage=0.9999,
                byte_fallback=True,
                split_digits=True,
                pad_id=PAD,
                unk_id=UNK,
                bos_id=BOS,
                eos_id=EOS,
                control_symbols=[SPECIALS[SEP], SPECIALS[TAG], *markers],
                user_defined_symbols=[*symbols, *cls.own_symbols],
                minloglevel=2,
            )
        except (RuntimeError, ValueError) as error:
            raise UserError(
                f"Cannot learn {size} pieces from this text. tokenizer.vocab_size must leave room "
                f"for 262 bytes and markers, and for every common character. ({error})"
            ) from None
        tokenizer = cls(stored.getvalue())
        if tokenizer.size < size:
            log.warning(
                f"The corpus is too small for {size} pieces: the vocabulary has {tokenizer.size}."
            )
        return tokenizer

    @staticmethod
    def _marked(word: str) -> str:
        return word

    def _encode_word(self, word: str) -> list[int]:
        return self.processor.encode(self._marked(word))

    def decode(self, tokens: Sequence[int], source: str = "", language: str = "") -> str:
        """Join the pieces. Bytes can spell a line break, which normalising makes a space."""
        return normalize(self.processor.decode([token for token in tokens if token != UNK]))

    def drop_merges(self, tokens: np.ndarray, rate: float, rng: np.random.Generator) -> np.ndarray:
        """Return another segmentation of the same text, as BPE-dropout does.

        Each piece falls apart, with probability `rate`, into the two that were merged to make it,
        and so in turn may those two.
        """
        undecided = np.ones(len(tokens), dtype=bool)
        while undecided.any():
            split = undecided & (self._halves[tokens, 0] != PAD)
            split[split] = rng.random(split.sum()) < rate
            halves = self._halves[tokens[split]]
            repeats = np.where(split, 2, 1)
            tokens, undecided = np.repeat(tokens, repeats), np.repeat(split, repeats)
            tokens[undecided] = halves.ravel()
        return tokens

    @cached_property
    def _halves(self) -> np.ndarray:
        """For each piece, the two whose merge made it, or two PADs. Early merges have low ids."""

        def merged_at(piece: str) -> int:
            return self.ids[piece] if len(piece) > 1 else 0

        halves = np.full((self.size, 2), PAD)
        for token, piece in enumerate(self.pieces):
            if self.processor.is_control(token) or self.processor.is_byte(token):
                continue
            cuts = [(piece[:cut], piece[cut:]) for cut in range(1, len(piece))]
            if known := [(a, b) for a, b in cuts if a in self.ids and b in self.ids]:
                left, right = min(known, key=lambda cut: max(map(merged_at, cut)))
                halves[token] = self.ids[left], self.ids[right]
        return halves


class MorphemeTokenizer(SubwordTokenizer):
    """BPE, in which the ending of a Bulgarian word is always a token of its own."""

    own_symbols = tuple(BOUNDARY + ending for ending in ENDINGS)
    _marked = staticmethod(mark_ending)


def learn_tokenizer(
    counts: Counter[str],
    settings: TokenizerSettings,
    target_languages: Sequence[str] = (),
    symbols: Sequence[str] = (),
) -> Tokenizer:
    """Learn a vocabulary from word counts. Several target languages get a marker each."""
    markers = [f"<2{code}>" for code in target_languages] if len(target_languages) > 1 else []
    if settings.kind == "word":
        size = None if settings.min_count else settings.vocab_size
        return WordTokenizer.learn(counts, settings.min_count, markers, size)
    if settings.kind == "morpheme":
        return MorphemeTokenizer.learn(counts, "bpe", settings.vocab_size, markers, symbols)
    return SubwordTokenizer.learn(counts, settings.kind, settings.vocab_size, markers, symbols)


def load_tokenizer(folder: Path, settings: TokenizerSettings) -> Tokenizer:
    """Read the tokenizer that `Tokenizer.save` wrote."""
    kinds = {"word": WordTokenizer, "morpheme": MorphemeTokenizer}
    kind = kinds.get(settings.kind, SubwordTokenizer)
    return kind((folder / kind.file_name).read_bytes())
