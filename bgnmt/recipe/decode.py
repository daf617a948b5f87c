"""A model's defaults for search."""

from typing import Annotated

from pydantic import Field

from bgnmt.recipe.fields import Fixed, Table, setting

BeamSize = Annotated[int, Field(ge=1, le=1000)]
LengthPenalty = Annotated[float, Field(ge=0, le=10)]


class DecodeSettings(Table):
    """The [decode] table."""

    beam: BeamSize = setting(4, Fixed.NEVER, "translations that search keeps in play; 1 is greedy")
    length_penalty: LengthPenalty = setting(
        1.0, Fixed.NEVER, "a translation's score is its log-probability / length^this"
    )
