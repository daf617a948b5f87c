"""A model's defaults for search."""

from bgnmt.recipe.fields import Amount, Fixed, Size, Table, setting


class DecodeSettings(Table):
    """The [decode] table."""

    beam: Size = setting(4, Fixed.NEVER, "translations that search keeps in play; 1 is greedy")
    length_penalty: Amount = setting(
        1.0, Fixed.NEVER, "a translation's score is its log-probability / length^this"
    )
