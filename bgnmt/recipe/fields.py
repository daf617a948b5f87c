"""How a setting is declared: its type, default, meaning, and when it may no longer change."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Annotated, Any, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

# Settings travel as a flat mapping, such as {"model.dropout": 0.1}.
Settings = dict[str, Any]

Size = Annotated[int, Field(gt=0, lt=2**63)]
Count = Annotated[int, Field(ge=0, lt=2**63)]
Positive = Annotated[float, Field(gt=0)]
Amount = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]


class Fixed(Enum):
    """What fixes a setting, so that it can no longer change."""

    BY_TEXT = auto()  # `prepare` does, and a recipe that does not name it takes the data's value
    BY_PREPARE = auto()  # `prepare` does, and the recipe that trains must agree
    BY_WEIGHTS = auto()  # the weights' shape or meaning does, in fine-tuning too
    BY_RUN = auto()  # the start of a run does
    UNTIL_EXTENDED = auto()  # likewise, but `--extend` may change it
    NEVER = auto()  # it does not change what is learned


@dataclass(frozen=True)
class Declaration:
    """What `setting` was told."""

    default: Any
    fixed: Fixed
    meaning: str


def setting(default: Any, fixed: Fixed, meaning: str, *, older: Any = ...) -> Any:
    """Declare a field of a `Table`.

    A setting that is added after a release needs `older`: its value in data, runs and models that
    were stored before it existed. That is the value under which they behave as they always did.
    """
    field = Field(older)
    field.metadata.append(Declaration(default, fixed, meaning))
    return field


class Table(BaseModel):
    """One table of a recipe, such as [model]."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def declarations(cls) -> dict[str, Declaration]:
        """Return each setting's declaration, by name."""
        return {
            name: next(note for note in field.metadata if isinstance(note, Declaration))
            for name, field in cls.model_fields.items()
        }

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_no_number(cls, value: Any, info: ValidationInfo) -> Any:
        kind = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and bool not in (kind, *get_args(kind)):
            raise ValueError("It is not a switch")
        return value
