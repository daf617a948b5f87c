"""Which settings will be used? Those of a list of layers, where a later one overrules an earlier.

The functions here list the layers for each command. They read no files and keep no state.
"""

import math
from dataclasses import dataclass, field

from bgnmt.errors import UserError, suggestion
from bgnmt.recipe.fields import Fixed, Settings
from bgnmt.recipe.schema import DEFAULTS, KEYS, Recipe, keys_fixed

FINE_TUNING = {"train.schedule": "cosine", "train.warmup": 0.05, "train.validate_every": 0.2}
FINE_TUNING |= {"train.dropout_after": 0.0}  # the model may know the text already
FINE_TUNING_RATE = 0.25  # of the recipe's peak
FINE_TUNING_UPDATES_PER_EPOCH = 64  # on a small corpus, the batch shrinks to give this many
FINE_TUNING_EPOCHS, MAX_FINE_TUNING_EPOCHS = 3, 12  # more, if even batches of one row give too few


@dataclass(frozen=True)
class NamedSettings:
    """The settings of a recipe file, or the stored ones of prepared data, a run or a model."""

    name: str
    settings: Settings
    changes: Settings = field(default_factory=dict)  # the part that came from --set
    is_users_file: bool = False


def overlay(*layers: Settings) -> Settings:
    """Lay each layer over those before it."""
    settings: Settings = {}
    for layer in layers:
        if unknown := [key for key in layer if key not in KEYS]:
            raise UserError(
                "\n".join(f"There is no setting {key}. {suggestion(key, KEYS)}" for key in unknown)
            )
        # Minutes outrank steps, and steps epochs, but not those of a later layer.
        if "train.epochs" in layer:
            settings["train.steps"] = 0
        if "train.epochs" in layer or "train.steps" in layer:
            settings["train.minutes"] = 0.0
        settings |= layer
    return settings


def layers_for_prepare(
    recipe: NamedSettings | None, model: NamedSettings | None, changes: Settings
) -> tuple[str, Settings, Settings]:
    """Return the recipe's name, its settings, and the changes to them.

    `model` is the one whose tokenizer is reused, if any.
    """
    if model and any(key.startswith("tokenizer.") for key in changes):
        raise UserError("The model decides the tokenizer, so its settings cannot be changed.")
    if model and not recipe:
        return model.name, overlay(model.settings, {"train.batch_tokens": "auto"}), changes
    if model:
        changes = _pick(model.settings, [k for k in KEYS if k.startswith("tokenizer.")]) | changes
    recipe = recipe or NamedSettings("default", {})
    return recipe.name, overlay(DEFAULTS, recipe.settings), changes


def layers_for_training(
    data: NamedSettings,
    corpus_tokens: int,
    recipe: NamedSettings | None = None,
    run: NamedSettings | None = None,
    parent: Settings | None = None,
    gentle: bool = True,
) -> tuple[str, list[Settings]]:
    """Return the recipe's name, and the layers that lie under the DeepSpeed config's and --set's.

    `recipe` is the one that was asked for, `run` the one that resumes, and `parent` the settings
    of the model that is fine-tuned. Unless that is to be `gentle`, it gets a full run.
    """
    if run and not recipe:
        return run.name, [run.settings]
    if recipe:
        layers = [DEFAULTS, _pick(data.settings, keys_fixed(Fixed.BY_TEXT)), recipe.settings]
    else:
        layers = [data.settings]
    if parent and gentle and not (recipe and recipe.is_users_file):
        layers.append(_fine_tuning(Recipe.resolve(overlay(*layers), corpus_tokens), corpus_tokens))
    name = (recipe or data).name
    if name == data.name:
        layers.append(data.changes)
    if parent:
        layers.append(_pick(parent, keys_fixed(Fixed.BY_WEIGHTS)))
    return name, layers


def _fine_tuning(recipe: Recipe, corpus_tokens: int) -> Settings:
    """Make it a short run at a lower rate, so that the model keeps what it knows."""
    train = recipe.train
    peak = train.learning_rate
    if train.schedule == "noam":
        steps = train.steps or train.epochs * corpus_tokens / train.batch_tokens
        peak /= math.sqrt(recipe.model.width * in_updates(train.warmup, math.ceil(steps)))
    small_batch = max(recipe.data.context, corpus_tokens // FINE_TUNING_UPDATES_PER_EPOCH)
    updates = FINE_TUNING_EPOCHS * FINE_TUNING_UPDATES_PER_EPOCH
    epochs = max(FINE_TUNING_EPOCHS, round(updates * small_batch / corpus_tokens))
    return FINE_TUNING | {
        "train.epochs": min(epochs, MAX_FINE_TUNING_EPOCHS),
        "train.batch_tokens": min(train.batch_tokens, small_batch),
        "train.learning_rate": FINE_TUNING_RATE * peak,
        "train.muon_learning_rate": FINE_TUNING_RATE * train.muon_learning_rate,
    }


def in_updates(amount: float, steps: int) -> int:
    """Read a setting that is a number of updates, or a share of the run's `steps` if below 1."""
    return max(1, math.ceil(amount * steps if amount < 1 else amount))


def _pick(settings: Settings, keys: list[str]) -> Settings:
    return {key: settings[key] for key in keys}
