"""The word-level and the subword tokenizer. Both take normalised text.

Neither lets a token span a space. So both learn from word counts, and both encode each distinct
word once and remember it.
"""

import io
import json
import logging
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path

import sentencepiece

from bgnmt.errors import UserError
from bgnmt.recipe import TokenizerSettings
from bgnmt.text.cleaning import normalize
from bgnmt.text.scripts import romanize, script_of_language

log = logging.getLogger(__name__)

# No text encodes to these, however it is spelt. TAG marks a back-translated source.
SPECIALS = ["<pad>", "<unk>", "<s>", "<sep>", "</s>", "<bt>"]
PAD, UNK, BOS, SEP, EOS, TAG = range(len(SPECIALS))

REMEMBERED_WORDS = 2**17


class Tokenizer:
    file_name: str
    size: int

    def __init__(self, stored: bytes) -> None:
        self.stored = stored
        self._remembered = lru_cache(REMEMBERED_WORDS)(self._encode_word)

    def encode(self, text: str) -> list[int]:
        return list(chain.from_iterable(map(self._remembered, text.split())))

    def decode(self, tokens: Sequence[int], source: str = "", language: str = "") -> str:
        """Return the text of `tokens`, which may be a translation of `source` into `language`."""
        raise NotImplementedError

    def _encode_word(self, word: str) -> list[int]:
        raise NotImplementedError

    def save(self, folder: Path) -> None:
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
    _PIECE = re.compile(r"(\w+)|\S")

    def __init__(self, stored: bytes) -> None:
        super().__init__(stored)
        self.words: list[str] = json.loads(stored)
        self.ids = {word: token for token, word in enumerate(self.words)}
        self.size = len(self.words)

    @classmethod
    def learn(cls, counts: Counter[str], min_count: int) -> "WordTokenizer":
        pieces: Counter[str] = Counter()
        for word, count in counts.items():
            for piece in cls._split(word):
                pieces[piece] += count
        known = sorted((-count, piece) for piece, count in pieces.items() if count >= min_count)
        if not known:
            raise UserError(f"No word occurs {min_count} times. Lower tokenizer.min_count.")
        words = SPECIALS + [piece for _, piece in known]
        return cls(json.dumps(words, ensure_ascii=False, indent=0).encode())

    @classmethod
    def _split(cls, word: str) -> list[str]:
        return [
            match[1]
            or cls.GLUE * (match.start() > 0) + match[0] + cls.GLUE * (match.end() < len(word))
            for match in cls._PIECE.finditer(word)
        ]

    def _encode_word(self, word: str) -> list[int]:
        return [self.ids.get(piece, UNK) for piece in self._split(word)]

    def decode(self, tokens: Sequence[int], source: str = "", language: str = "") -> str:
        names = iter(self._unknown_names(source, language) if UNK in tokens else [])
        words = [next(names, "") if token == UNK else self.words[token] for token in tokens]
        return normalize(re.sub(f" *{self.GLUE} *", "", " ".join(words)))

    def _unknown_names(self, source: str, language: str) -> list[str]:
        """Return the source's unknown names and numbers, which stand in for unknown tokens."""
        words = re.findall(r"\w+", source)
        names = [
            word
            for index, word in enumerate(words)
            if word not in self.ids
            and (index or word.lower() not in self.ids)  # a capital that only opens the sentence
            and (word[0].isupper() or re.search(r"\d", word))
        ]
        return list(map(romanize, names)) if script_of_language(language) == "Latin" else names


class SubwordTokenizer(Tokenizer):
    """SentencePiece's BPE or unigram pieces, with bytes for characters that have no piece."""

    file_name = "sentencepiece.model"

    def __init__(self, stored: bytes) -> None:
        super().__init__(stored)
        self.processor = sentencepiece.SentencePieceProcessor(model_proto=stored)
        self.size = self.processor.get_piece_size()

    @classmethod
    def learn(cls, counts: Counter[str], kind: str, size: int) -> "SubwordTokenizer":
        stored = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=(f"{word}\t{count}" for word, count in counts.items()),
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
                control_symbols=[SPECIALS[SEP], SPECIALS[TAG]],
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

    def _encode_word(self, word: str) -> list[int]:
        return self.processor.encode(word)

    def decode(self, tokens: Sequence[int], source: str = "", language: str = "") -> str:
        # Byte pieces can spell a line break, which normalising makes a space.
        return normalize(self.processor.decode([token for token in tokens if token != UNK]))


def learn_tokenizer(counts: Counter[str], settings: TokenizerSettings) -> Tokenizer:
    if settings.kind == "word":
        return WordTokenizer.learn(counts, settings.min_count)
    return SubwordTokenizer.learn(counts, settings.kind, settings.vocab_size)


def load_tokenizer(folder: Path, settings: TokenizerSettings) -> Tokenizer:
    kind = WordTokenizer if settings.kind == "word" else SubwordTokenizer
    return kind((folder / kind.file_name).read_bytes())
