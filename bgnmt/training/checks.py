"""Refusing a recipe that does not fit the data, the run so far, or the model to fine-tune."""

import json
import shlex

from bgnmt.data.prepared import Prepared
from bgnmt.errors import UserError
from bgnmt.model.folder import ModelFolder
from bgnmt.recipe import (
    FIXED_BY_PREPARE,
    KEYS,
    Recipe,
    Settings,
    built_in_recipes,
    differences,
    load_settings,
)
from bgnmt.runs.run import Run, RunRecord
from bgnmt.training.request import Request

# What may differ when a run resumes; and, besides that, when it is extended.
FREE = KEYS[KEYS.index("train.micro_batch_tokens") :]
LENGTH = ["train.steps", "train.epochs", "train.patience"]
SHAPE = [key for key in KEYS if key.startswith("model.") and "dropout" not in key]


def check_data(settings: Settings, request: Request, data: Prepared) -> None:
    wanted, fixed = Recipe.resolve(settings).settings(), data.recipe.settings()
    is_word = wanted["tokenizer.kind"] == "word"
    unused = "tokenizer.vocab_size" if is_word else "tokenizer.min_count"
    if changed := [key for key in FIXED_BY_PREPARE if key != unused and wanted[key] != fixed[key]]:
        new_tokenizer = any(key.startswith("tokenizer.") for key in changed)
        raise UserError(
            f"{data.folder} was prepared with other settings: "
            f"{differences(fixed, wanted, changed)}. To prepare it with these, run:\n  "
            + _prepare_command(settings, request, data, new_tokenizer)
        )


def _prepare_command(
    settings: Settings, request: Request, data: Prepared, new_tokenizer: bool
) -> str:
    arguments, keys = data.manifest.arguments, KEYS
    if "--tokenizer-from" in arguments:  # it comes last
        if new_tokenizer:
            arguments = arguments[:-2]
        else:
            keys = [key for key in KEYS if not key.startswith("tokenizer.")]
    name = data.manifest.recipe_name
    name = request.recipe or (name if name in built_in_recipes() else "default")
    command = ["bgnmt", "prepare", *arguments, "--out", f"{data.folder}-2", "--recipe", name]
    base = load_settings(name)
    if settings["train.epochs"] != base["train.epochs"]:
        base["train.steps"] = 0  # as setting the epochs makes it
    for key in keys:
        if (value := settings[key]) != base[key]:
            command += ["--set", f"{key}={value if isinstance(value, str) else json.dumps(value)}"]
    return shlex.join(command)


def check_resume(old: RunRecord, new: RunRecord, request: Request, run: Run, step: int) -> None:
    fresh = "Choose another --run to start afresh."
    if old.data_checksum != new.data_checksum:
        raise UserError(
            f"{run.folder} was trained on other data: {old.data_path or 'the built-in sample'}, "
            f"with checksum {old.data_checksum[:12]}, not {new.data_checksum[:12]}. {fresh}"
        )
    if old.initial_weights_checksum != new.initial_weights_checksum:
        raise UserError(f"{run.folder} did not start from the model {request.init_from}. {fresh}")
    before, after = old.recipe.settings(), new.recipe.settings()
    if difference := differences(before, after, [k for k in KEYS if k not in FREE + LENGTH]):
        raise UserError(f"{run.folder} has other settings: {difference}. {fresh}")
    if (difference := differences(before, after, LENGTH)) and not request.extend:
        raise UserError(
            f"{run.folder} has other settings: {difference}. Add --extend to change its length. "
            + fresh
        )
    if new.steps != old.steps and new.steps <= step:
        raise UserError(f"{run.folder} is at step {step}, so it cannot end at {new.steps}.")


def check_parent(parent: ModelFolder, recipe: Recipe, data: Prepared) -> None:
    if parent.tokenizer.stored != data.tokenizer.stored:
        raise UserError(
            f"{data.folder} has another tokenizer than {parent.path}. Prepare it with "
            f"--tokenizer-from {shlex.quote(str(parent.path))}."
        )
    keys = SHAPE + ["data.context"] * (recipe.model.positions == "learned")
    if difference := differences(parent.recipe.settings(), recipe.settings(), keys):
        raise UserError(f"The shape of {parent.path} cannot change: {difference}.")
