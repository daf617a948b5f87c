"""The settings that `prepare` uses."""

from typing import Annotated, Literal

from pydantic import Field

from bgnmt.recipe.fields import Fixed, Size, Table, setting

Language = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]*$")]


class TokenizerSettings(Table):
    """The [tokenizer] table."""

    kind: Literal["bpe", "unigram", "word"] = setting(
        "bpe", Fixed.BY_PREPARE, "bpe, unigram or word; one vocabulary serves both languages"
    )
    vocab_size: Size = setting(8192, Fixed.BY_PREPARE, "for bpe and unigram")
    min_count: Size = setting(4, Fixed.BY_PREPARE, "for word: rarer words are unknown")


class DataSettings(Table):
    """The [data] table."""

    source: Language = setting("bg", Fixed.BY_TEXT, "the code of the language to translate from")
    target: Language = setting("en", Fixed.BY_TEXT, "the code of the language to translate into")
    context: Annotated[int, Field(ge=16)] = setting(
        256, Fixed.BY_PREPARE, "tokens in a row, and so the most in a pair"
    )
    filter: bool = setting(
        True, Fixed.BY_PREPARE, "drop duplicate, untranslated and lopsided pairs"
    )
    max_length_ratio: Annotated[float, Field(ge=1)] = setting(
        3.0, Fixed.BY_TEXT, "lopsided: one side is this many times as long as the other"
    )
    held_out: Size = setting(
        1000, Fixed.BY_TEXT, "validation pairs set aside when there is no --valid"
    )
    shard_pairs: Size = setting(50000, Fixed.BY_TEXT, "pairs in a tar shard, roughly")
