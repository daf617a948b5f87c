"""`Recipe`: all the tables together, checked, with no "auto" left in them."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator

from bgnmt.errors import UserError
from bgnmt.recipe.data import DataSettings, TokenizerSettings
from bgnmt.recipe.decode import DecodeSettings
from bgnmt.recipe.fields import Fixed, Settings
from bgnmt.recipe.model import ModelSettings
from bgnmt.recipe.train import TrainSettings

# What "auto" stands for, given the corpus's size as a multiple of 50,000 Europarl pairs:
# more text needs fewer passes and less dropout, and affords a larger batch.
AUTO_UNIT_TOKENS = 4_200_000
AUTO: dict[str, Callable[[float], float]] = {
    "model.dropout": lambda size: round(min(0.3, max(0.05, 0.25 * size**-0.43)), 2),
    "train.epochs": lambda size: round(min(60, max(4, 24 * size**-0.45))),
    "train.batch_tokens": lambda size: 2048 * round(min(32, max(1, 4 * size**0.55))),
}


class Recipe(BaseModel):
    """Everything that decides what is learned."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    tokenizer: TokenizerSettings
    data: DataSettings
    model: ModelSettings
    train: TrainSettings
    decode: DecodeSettings

    @classmethod
    def resolve(cls, settings: Settings, corpus_tokens: int = AUTO_UNIT_TOKENS) -> Self:
        """Check settings, and fit those that say "auto" to the size of the corpus."""
        tables: dict[str, Settings] = {}
        for key, value in settings.items():
            if value == "auto" and key in AUTO:
                value = AUTO[key](corpus_tokens / AUTO_UNIT_TOKENS)
            table, _, name = key.partition(".")
            tables.setdefault(table, {})[name] = value
        try:
            return cls.model_validate(tables)
        except ValidationError as error:
            problems: dict[tuple[Any, ...], str] = {}  # one for each setting
            for problem in error.errors():
                place, message = problem["loc"][:2], problem["msg"].removeprefix("Value error, ")
                if len(place) == 2:
                    message = f"{place[0]}.{place[1]} cannot be {problem['input']!r}. {message}"
                problems.setdefault(place, f"{message}.")
            raise UserError("\n".join(problems.values())) from None

    @model_validator(mode="after")
    def _source_loss_needs_causal_attention(self) -> Self:
        if self.train.source_loss and not self.model.causal:
            raise ValueError(
                "train.source_loss needs a decoder with model.attention=causal: any other model "
                "can see the source token that it is asked to predict"
            )
        return self

    def settings(self) -> Settings:
        """Return every setting, by its full name."""
        return flatten(self.model_dump())

    @property
    def batch_rows(self) -> int:
        """Packed rows in one update."""
        return max(1, self.train.batch_tokens // self.data.context)

    @property
    def passes(self) -> int:
        """Forward passes per batch: 2 with R-Drop and dropout, otherwise 1."""
        return 2 if self.train.r_drop and self.model.dropout else 1


DECLARATIONS = {
    f"{table}.{name}": declaration
    for table, settings in Recipe.__annotations__.items()
    for name, declaration in settings.declarations().items()
}
KEYS = list(DECLARATIONS)
DEFAULTS: Settings = {key: declaration.default for key, declaration in DECLARATIONS.items()}


def keys_fixed(*when: Fixed) -> list[str]:
    """Return the names of the settings that are fixed in any of these ways."""
    return [key for key, declaration in DECLARATIONS.items() if declaration.fixed in when]


def _with_older_values(settings: Settings) -> Settings:
    try:
        return Recipe.resolve(settings).settings() | settings
    except UserError as error:
        raise ValueError(error) from None


# For a record's field: a whole recipe that may say "auto", and may predate some settings.
StoredSettings = Annotated[Settings, AfterValidator(_with_older_values)]


def flatten(tables: dict[str, Any]) -> Settings:
    """Turn {"model": {"layers": 2}} into {"model.layers": 2}."""
    settings = {}
    for name, value in tables.items():
        if isinstance(value, dict):
            settings.update({f"{name}.{key}": inner for key, inner in value.items()})
        else:
            settings[name] = value
    return settings


def differences(old: Settings, new: Settings, keys: Iterable[str]) -> str:
    """Say how two sets of settings differ in `keys`. The text is empty if they do not."""
    return "; ".join(f"{k} is {old[k]}, not {new[k]}" for k in keys if old[k] != new[k])
