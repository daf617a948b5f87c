"""Recipes: the typed settings that say what is learned.

Settings travel as a flat mapping such as {"model.dropout": 0.1}, in layers: recipes/default.toml,
which explains every key, then a recipe, then each --set. `Recipe.resolve` checks the result.
"""

import json
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic import NonNegativeFloat as Amount
from pydantic import NonNegativeInt as Count
from pydantic import PositiveFloat as Positive
from pydantic import PositiveInt as Size

from bgnmt.errors import UserError, suggestion

Settings = dict[str, Any]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Language = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]*$")]

RECIPES = Path(__file__).parent / "built_in"

# What "auto" stands for, given the corpus's size as a multiple of 50,000 Europarl pairs:
# more text needs fewer passes and less dropout, and affords a larger batch.
AUTO_UNIT_TOKENS = 4_200_000
AUTO = {
    "model.dropout": lambda size: round(min(0.3, max(0.05, 0.25 * size**-0.43)), 2),
    "train.epochs": lambda size: round(min(60, max(4, 24 * size**-0.45))),
    "train.batch_tokens": lambda size: 2048 * round(min(32, max(1, 4 * size**0.55))),
}


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class TokenizerSettings(Table):
    kind: Literal["bpe", "unigram", "word"]
    vocab_size: Size
    min_count: Size


class DataSettings(Table):
    source: Language
    target: Language
    context: Annotated[int, Field(ge=16)]
    filter: bool
    max_length_ratio: Annotated[float, Field(ge=1)]
    held_out: Size
    shard_pairs: Size


class ModelSettings(Table):
    architecture: Literal["decoder", "encoder-decoder"]
    attention: Literal["causal", "prefix"]
    layers: Size
    width: Size
    heads: Size
    feed_forward: Size
    activation: Literal["swiglu", "gelu", "relu"]
    norm: Literal["pre", "post"]
    norm_kind: Literal["rms", "layer"]
    positions: Literal["rotary", "learned", "sinusoidal"]
    bias: bool
    tied: bool
    scale_embeddings: bool
    dropout: Fraction
    feed_forward_dropout: Fraction
    layers_per_block: Count

    @property
    def causal(self) -> bool:
        """Whether source tokens, too, see only what precedes them."""
        return self.architecture == "decoder" and self.attention == "causal"

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError(
                f"model.width ({self.width}) must be an even multiple of model.heads ({self.heads})"
            )
        return self


class TrainSettings(Table):
    epochs: Positive
    steps: Count
    batch_tokens: Size
    seed: Count
    optimizer: Literal["muon", "adamw"]
    learning_rate: Positive
    beta1: Fraction
    beta2: Fraction
    epsilon: Positive
    weight_decay: Amount
    muon_learning_rate: Positive
    muon_weight_decay: Amount
    clip_norm: Amount
    schedule: Literal["cosine", "noam"]
    warmup: Amount
    final_rate_ratio: Annotated[float, Field(ge=0, le=1)]
    label_smoothing: Fraction
    source_loss: Amount
    r_drop: Amount
    average_decay: Fraction
    validate_every: Positive
    patience: Count
    micro_batch_tokens: Size
    activation_checkpointing: bool
    compile: Literal["auto"] | bool
    log_every: Size
    save_minutes: Positive
    keep_checkpoints: Annotated[int, Field(ge=2)]


class DecodeSettings(Table):
    beam: Size
    length_penalty: Amount


class Recipe(Table):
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
            table, name = key.split(".")
            tables.setdefault(table, {})[name] = value
        try:
            return cls.model_validate(tables)
        except ValidationError as error:
            problem = error.errors()[0]
            message = problem["msg"].removeprefix("Value error, ")
            if len(problem["loc"]) >= 2:
                key = ".".join(map(str, problem["loc"][:2]))
                message = f"{key} cannot be {problem['input']!r}. {message}"
            raise UserError(f"{message}.") from None

    @model_validator(mode="after")
    def _source_loss_needs_causal_attention(self) -> Self:
        if self.train.source_loss and not self.model.causal:
            raise ValueError(
                "train.source_loss needs a decoder with model.attention=causal: any other model "
                "can see the source token that it is asked to predict"
            )
        return self

    def settings(self) -> Settings:
        return flatten(self.model_dump())

    @property
    def batch_rows(self) -> int:
        return max(1, self.train.batch_tokens // self.data.context)

    @property
    def passes(self) -> int:
        """How often each batch is run. R-Drop compares two passes, which only dropout parts."""
        return 2 if self.train.r_drop and self.model.dropout else 1


KEYS = [
    f"{table}.{name}"
    for table, settings in Recipe.__annotations__.items()
    for name in settings.model_fields
]
FIXED_BY_PREPARE = [key for key in KEYS if key.startswith(("tokenizer.", "data."))]


def built_in_recipes() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.toml"))


def load_settings(recipe: str, defaults: Settings | None = None) -> Settings:
    """Return every setting of a built-in recipe, or of a TOML file laid over its `base`.

    `defaults` take the place of those in recipes/default.toml.
    """
    path = RECIPES / f"{recipe}.toml" if recipe in built_in_recipes() else Path(recipe)
    if not path.is_file():
        raise UserError(
            f"There is no recipe or file {recipe}. Built in are: {', '.join(built_in_recipes())}."
        )
    changes = flatten(read_toml(path))
    if not changes:
        raise UserError(f"{path} has no settings. `bgnmt recipe` prints a file to start from.")
    if recipe == "default":
        return changes | (defaults or {})
    base = changes.pop("base", "default")
    if base not in built_in_recipes():
        raise UserError(f"{path}: base is {base!r}, not one of {', '.join(built_in_recipes())}.")
    return overlay(load_settings(base, defaults), changes)


def recipe_name(recipe: str) -> str:
    return Path(recipe).stem


def overlay(settings: Settings, changes: Settings) -> Settings:
    for key in changes:
        if key not in KEYS:
            raise UserError(f"There is no setting {key}. {suggestion(key, KEYS)}")
    # A number of steps outranks a number of epochs, but not one from a later layer.
    outdated = {"train.steps": 0} if "train.epochs" in changes else {}
    return settings | outdated | changes


def parse_assignments(assignments: Iterable[str]) -> Settings:
    """Turn --set KEY=VALUE options into settings."""
    changes = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise UserError(f"--set takes KEY=VALUE, as in model.dropout=0.1, not {assignment}.")
        try:
            changes[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            changes[key] = text  # a word without quotes
    return changes


def differences(old: Settings, new: Settings, keys: Iterable[str]) -> str:
    return "; ".join(f"{k} is {old[k]}, not {new[k]}" for k in keys if old[k] != new[k])


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}.") from None


def flatten(tables: dict[str, Any]) -> Settings:
    settings = {}
    for name, value in tables.items():
        if isinstance(value, dict):
            settings.update({f"{name}.{key}": inner for key, inner in value.items()})
        else:
            settings[name] = value
    return settings


def as_toml(settings: Settings) -> str:
    """Write settings as a recipe file, with the explanations of recipes/default.toml."""
    lines, table = [], ""
    template = (RECIPES / "default.toml").read_text(encoding="utf-8")
    for line in template[template.index("[tokenizer]") :].splitlines():
        if line.startswith("["):
            table = line.strip("[]")
        elif match := re.fullmatch(r"(\w+) = \S+ *(.*)", line):
            assignment = f"{match[1]} = {json.dumps(settings[f'{table}.{match[1]}'])}"
            line = f"{assignment:<33} {match[2]}".rstrip()
        lines.append(line)
    return "\n".join(lines)
