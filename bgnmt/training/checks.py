"""Refusing a recipe that does not fit the data, the run so far, or the model to fine-tune."""

import shlex

from bgnmt.data.prepared import Prepared
from bgnmt.errors import UserError
from bgnmt.model.folder import ModelFolder
from bgnmt.recipe import Fixed, Recipe, Settings, differences, keys_fixed
from bgnmt.runs.run import Run, RunRecord
from bgnmt.training.request import Request


def check_data(recipe: Recipe, settings: Settings, request: Request, data: Prepared) -> None:
    """Refuse a recipe that the data was not prepared for. `settings` are its unresolved ones."""
    wanted, fixed = recipe.settings(), data.recipe.settings()
    unused = "tokenizer.vocab_size" if recipe.tokenizer.kind == "word" else "tokenizer.min_count"
    keys = keys_fixed(Fixed.BY_TEXT, Fixed.BY_PREPARE)
    if changed := [key for key in keys if key != unused and wanted[key] != fixed[key]]:
        message = (
            f"{data.folder} was prepared with other settings: "
            f"{differences(fixed, wanted, changed)}."
        )
        if request.prepare_command:
            new_tokenizer = any(key.startswith("tokenizer.") for key in changed)
            command = request.prepare_command(data, request.recipe, settings, new_tokenizer)
            message += f" To prepare it with these, run:\n  {command}"
        raise UserError(message)


def check_resume(old: RunRecord, new: RunRecord, request: Request, run: Run, step: int) -> None:
    """Refuse to go on with a run in a way that would change what it learns."""
    fresh = "Choose another --run to start afresh."
    if old.data_checksum != new.data_checksum:
        raise UserError(
            f"{run.folder} was trained on other data: {old.data_path or 'the built-in sample'}, "
            f"with checksum {old.data_checksum[:12]}, not {new.data_checksum[:12]}. {fresh}"
        )
    if old.initial_weights_checksum != new.initial_weights_checksum:
        raise UserError(f"{run.folder} did not start from the model {request.init_from}. {fresh}")
    before, after = old.recipe.settings(), new.recipe.settings()
    if difference := differences(before, after, keys_fixed(Fixed.BY_WEIGHTS, Fixed.BY_RUN)):
        raise UserError(f"{run.folder} has other settings: {difference}. {fresh}")
    if (
        difference := differences(before, after, keys_fixed(Fixed.UNTIL_EXTENDED))
    ) and not request.extend:
        raise UserError(
            f"{run.folder} has other settings: {difference}. Add --extend to change its length. "
            + fresh
        )
    if new.steps != old.steps and new.steps <= step:
        raise UserError(f"{run.folder} is at step {step}, so it cannot end at {new.steps}.")


def check_parent(parent: ModelFolder, recipe: Recipe, data: Prepared) -> None:
    """Refuse to fine-tune a model with another tokenizer or shape than its own."""
    if parent.tokenizer.stored != data.tokenizer.stored:
        raise UserError(
            f"{data.folder} has another tokenizer than {parent.path}. Prepare it with "
            f"--tokenizer-from {shlex.quote(str(parent.path))}."
        )
    keys = keys_fixed(Fixed.BY_WEIGHTS)
    if recipe.model.positions == "learned":
        keys.append("data.context")
    if difference := differences(parent.recipe.settings(), recipe.settings(), keys):
        raise UserError(f"The shape of {parent.path} cannot change: {difference}.")
