"""Deciding what a `train` command will do. Nothing here writes."""

import logging
import math
from dataclasses import dataclass

from bgnmt.data.manifest import Manifest
from bgnmt.data.prepared import Prepared
from bgnmt.data.stream import Split
from bgnmt.errors import UserError
from bgnmt.model.folder import WEIGHTS, ModelFolder
from bgnmt.recipe import (
    Recipe,
    Settings,
    built_in_recipes,
    load_settings,
    overlay,
    recipe_name,
)
from bgnmt.runs.run import Run, RunRecord, installed_versions
from bgnmt.training.checks import LENGTH, SHAPE, check_data, check_parent, check_resume
from bgnmt.training.ds_config import Config, check_config, read_config, resolve_config
from bgnmt.training.request import Request, requeued

log = logging.getLogger(__name__)

FINE_TUNING_RATE = 0.25
FINE_TUNING = {
    "train.epochs": 3,
    "train.schedule": "cosine",
    "train.warmup": 0.05,
    "train.validate_every": 0.2,
}


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    vocab_size: int
    steps: int
    warmup: int
    validate_every: int
    split: Split
    deepspeed_config: Config

    @classmethod
    def of(
        cls, recipe: Recipe, manifest: Manifest, config: Config, ranks: int, native_bf16: bool
    ) -> "Plan":
        settings = recipe.train
        steps = settings.steps or math.ceil(settings.epochs * manifest.rows / recipe.batch_rows)
        warmup, validate_every = (
            max(1, math.ceil(amount * steps if amount < 1 else amount))
            for amount in (settings.warmup, settings.validate_every)
        )
        micro_rows = max(1, settings.micro_batch_tokens // recipe.data.context)
        split = Split(recipe.batch_rows, ranks, micro_rows)
        config = resolve_config(config, recipe, steps, warmup, split, native_bf16)
        return cls(recipe, manifest.vocab_size, steps, warmup, validate_every, split, config)

    @property
    def zero_stage(self) -> int:
        return self.deepspeed_config["zero_optimization"]["stage"]

    @property
    def bf16(self) -> bool:
        return self.deepspeed_config["bf16"]["enabled"]


def make_plan(
    request: Request, data: Prepared, run: Run, step: int, ranks: int, native_bf16: bool
) -> tuple[Plan, RunRecord]:
    old, manifest = run.record() if run.exists else None, data.manifest
    if old and requeued():
        log.info("This job was requeued, so the run's stored settings hold.")
        request = _after_requeueing(request, data, old)
    # Once there is a checkpoint, the model that the run began with need no longer exist.
    parent = (
        None if old and request.init_from and not request.init_from.exists() else request.parent
    )

    name, settings = _settings(request, data, old, parent)
    recipe = Recipe.resolve(settings, manifest.tokens)
    check_data(settings, request, data)
    if request.deepspeed_config or not old:
        config = read_config(request.deepspeed_config or "zero2")
    else:
        config = old.deepspeed_file
    plan = Plan.of(recipe, manifest, config, ranks, native_bf16)
    check_config(plan.deepspeed_config)
    initial = old.initial_weights_checksum if old else None
    record = RunRecord(
        recipe_name=old.recipe_name if old else name,
        recipe=recipe,
        steps=plan.steps,
        data_path=None if manifest.synthetic else data.folder.resolve(),
        data_checksum=manifest.checksum,
        synthetic=manifest.synthetic,
        initial_weights_checksum=parent.config.files[WEIGHTS] if parent else initial,
        deepspeed_file=config,
        deepspeed_config=plan.deepspeed_config,
        versions=installed_versions(),
    )
    if old:
        check_resume(old, record, request, run, step)
        record.extended_at = old.extended_at if record.steps == old.steps else step
    elif request.extend:
        raise UserError(f"There is no run to extend in {run.folder}.")
    if parent:
        check_parent(parent, recipe, data)
    _advise(plan)
    return plan, record


def _after_requeueing(request: Request, data: Prepared, old: RunRecord) -> Request:
    """Keep only the length of an extension, which the job may not yet have stored."""
    if not request.extend:
        return Request()
    _, asked = _settings(request, data, old, None)
    return Request(changes={key: asked[key] for key in LENGTH}, extend=True)


def _settings(
    request: Request, data: Prepared, old: RunRecord | None, parent: ModelFolder | None
) -> tuple[str, Settings]:
    manifest = data.manifest
    if old and not request.recipe:
        name, settings = old.recipe_name, old.recipe.settings()
    else:
        name = recipe_name(request.recipe) if request.recipe else manifest.recipe_name
        direction = {key: manifest.settings[key] for key in ("data.source", "data.target")}
        settings = load_settings(request.recipe, direction) if request.recipe else manifest.settings
        is_users_file = request.recipe and request.recipe not in built_in_recipes()
        if (request.init_from or (old and old.initial_weights_checksum)) and not is_users_file:
            settings = _for_fine_tuning(settings, manifest)
        if name == manifest.recipe_name:
            settings = overlay(settings, manifest.changes)
    if shaped := parent or (old if old and old.initial_weights_checksum else None):
        settings = settings | {key: shaped.recipe.settings()[key] for key in SHAPE}
    return name, overlay(settings, request.changes)


def _for_fine_tuning(settings: Settings, manifest: Manifest) -> Settings:
    """Make it a short run at a lower rate, so that the model keeps what it knows."""
    recipe = Recipe.resolve(settings, manifest.tokens)
    peak = recipe.train.learning_rate
    if recipe.train.schedule == "noam":
        peak /= math.sqrt(recipe.model.width * Plan.of(recipe, manifest, {}, 1, False).warmup)
    rates = {
        "train.learning_rate": FINE_TUNING_RATE * peak,
        "train.muon_learning_rate": FINE_TUNING_RATE * recipe.train.muon_learning_rate,
    }
    return overlay(settings, FINE_TUNING | rates)


def _advise(plan: Plan) -> None:
    split = plan.split
    if split.ranks > split.rows:
        log.warning(
            f"An update has {split.rows} rows for {split.ranks} ranks, so some ranks idle. Use "
            "fewer ranks, or a larger train.batch_tokens."
        )
    if plan.warmup > plan.steps:
        log.warning(
            f"The warm-up ({plan.warmup} updates) is longer than the run ({plan.steps}), so the "
            "rate never reaches its peak. Lower train.warmup, or train for longer."
        )
    if plan.zero_stage == 3 and not plan.recipe.model.layers_per_block:
        log.warning("ZeRO-3 saves little memory unless model.layers_per_block is 1.")
