"""The settings that `prepare` uses."""

from typing import Annotated, Literal

from pydantic import Field

from bgnmt.recipe.fields import Count, Fixed, Fraction, Size, Table, setting

_CODE = "[A-Za-z][A-Za-z0-9_-]*"
Language = Annotated[str, Field(pattern=f"^{_CODE}$")]
LanguagePairs = Annotated[str, Field(pattern=f"^({_CODE}:{_CODE}( +|$))*$")]


class TokenizerSettings(Table):
    """The [tokenizer] table."""

    kind: Literal["bpe", "unigram", "morpheme", "word"] = setting(
        "bpe", Fixed.BY_PREPARE, "bpe, unigram, morpheme or word; all languages share it"
    )
    vocab_size: Size = setting(8192, Fixed.BY_PREPARE, "unless kind is word and min_count > 0")
    min_count: Count = setting(
        4, Fixed.BY_PREPARE, "for word: rarer words are unknown; 0 keeps the vocab_size commonest"
    )


class DataSettings(Table):
    """The [data] table."""

    source: Language = setting("bg", Fixed.BY_TEXT, "the code of the language to translate from")
    target: Language = setting("en", Fixed.BY_TEXT, "the code of the language to translate into")
    other_pairs: LanguagePairs = setting(
        "", Fixed.BY_TEXT, "as in de:en fr:en; prepare adds those of its corpora", older=""
    )
    both_directions: bool = setting(
        False, Fixed.BY_TEXT, "learn to translate each pair backwards too", older=False
    )
    context: Annotated[int, Field(ge=16)] = setting(
        256, Fixed.BY_PREPARE, "tokens in a row, and so the most in a pair"
    )
    filter: bool = setting(
        True, Fixed.BY_PREPARE, "drop duplicate, untranslated and lopsided pairs, and stray notes"
    )
    max_length_ratio: Annotated[float, Field(ge=1)] = setting(
        3.0, Fixed.BY_TEXT, "lopsided: one side is this many times longer than is usual"
    )
    slots: bool = setting(
        True, Fixed.BY_TEXT, "teach the model to copy names, numbers and addresses", older=False
    )
    noise: Annotated[float, Field(ge=0, le=1)] = setting(
        0.15, Fixed.BY_TEXT, "the share of sources shown mistyped or unpunctuated", older=0.0
    )
    bpe_dropout: Fraction = setting(
        0.0, Fixed.BY_TEXT, "how often a piece is split, drawn anew for each epoch", older=0.0
    )
    held_out: Size = setting(
        1000, Fixed.BY_TEXT, "validation pairs set aside when there is no --valid"
    )
    shard_pairs: Size = setting(50000, Fixed.BY_TEXT, "pairs in a tar shard, roughly")

    @property
    def language_pairs(self) -> list[tuple[str, str]]:
        """The source and target languages of the corpora, the main pair first."""
        others = (pair.split(":") for pair in self.other_pairs.split())
        return [(self.source, self.target), *((source, target) for source, target in others)]

    @property
    def directions(self) -> list[tuple[str, str]]:
        """Each source and target language that the model translates between, the usual first."""
        backwards = [pair[::-1] for pair in self.language_pairs if self.both_directions]
        return list(dict.fromkeys(self.language_pairs + backwards))
