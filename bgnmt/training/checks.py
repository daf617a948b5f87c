"""Refusing a recipe that does not fit the data, the run so far, or the model to fine-tune."""

import logging
import shlex

from bgnmt.data.prepared import Prepared
from bgnmt.errors import UserError
from bgnmt.model.folder import ModelFolder
from bgnmt.recipe import Fixed, Recipe, Settings, differences, keys_fixed
from bgnmt.runs.run import Run, RunRecord
from bgnmt.training.request import Request

log = logging.getLogger(__name__)

MAX_INHERITED_EPOCHS = 100  # no recipe asks for as many; the model's steps on a small corpus do


def check_data(recipe: Recipe, settings: Settings, request: Request, data: Prepared) -> None:
    """Refuse a recipe that the data was not prepared for. `settings` are its unresolved ones."""
    wanted, fixed = recipe.settings(), data.recipe.settings()
    keys = keys_fixed(Fixed.BY_TEXT, Fixed.BY_PREPARE)
    if recipe.tokenizer.kind != "word":  # a setting that has no effect may differ
        keys.remove("tokenizer.min_count")
    elif recipe.tokenizer.min_count:
        keys.remove("tokenizer.vocab_size")
    if changed := [key for key in keys if wanted[key] != fixed[key]]:
        message = (
            f"{data.folder} was prepared with other settings: "
            f"{differences(fixed, wanted, changed)}."
        )
        if request.prepare_command:
            new_tokenizer = any(key.startswith("tokenizer.") for key in changed)
            command = request.prepare_command(data, request.recipe, settings, new_tokenizer)
            message += f" To prepare it with these, run:\n  {command}"
        raise UserError(message)


def check_start(steps: int, recipe: Recipe, request: Request, data: Prepared) -> None:
    """Refuse a new run that looks like a fine-tune whose --init-from was forgotten."""
    model = data.manifest.inputs.tokenizer_from
    if not model or request.init_from:
        return
    epochs, minutes = steps * recipe.batch_rows / data.manifest.rows, recipe.train.minutes
    length = f"{minutes:g} minutes" if minutes else f"{epochs:,.0f} epochs"
    remark = (
        f"{data.folder} was prepared with the tokenizer of {model}, but this run starts from "
        f"random weights, for {length}. To fine-tune that model, add --init-from "
        f"{shlex.quote(str(model))}."
    )
    length_given = {"train.steps", "train.epochs"} & {*request.changes, *data.manifest.changes}
    if epochs > MAX_INHERITED_EPOCHS and not (request.recipe or length_given or minutes):
        raise UserError(f"{remark} To train from scratch, give --recipe or --set train.epochs.")
    log.warning(remark)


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
    difference = differences(before, after, keys_fixed(Fixed.UNTIL_EXTENDED))
    if difference and not request.extend:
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
