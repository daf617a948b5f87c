"""Deciding what a `train` command will do. Nothing here writes."""

import logging
import math
from dataclasses import dataclass

import torch

from bgnmt.data.manifest import Manifest
from bgnmt.data.prepared import Prepared
from bgnmt.data.stream import Split
from bgnmt.errors import UserError
from bgnmt.model.folder import WEIGHTS, ModelFolder
from bgnmt.recipe import Fixed, NamedSettings, Recipe, Settings, keys_fixed, overlay
from bgnmt.recipe.layers import in_updates, layers_for_training
from bgnmt.runs.run import Run, RunRecord, installed_versions
from bgnmt.training.checks import check_data, check_parent, check_resume
from bgnmt.training.ds_config import Config, check_config, read_config, resolve_config
from bgnmt.training.ranks import Ranks
from bgnmt.training.request import Request, requeued

log = logging.getLogger(__name__)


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
        warmup = in_updates(settings.warmup, steps)
        validate_every = in_updates(settings.validate_every, steps)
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

    @property
    def precision(self) -> str:
        return "bf16" if self.bf16 else "fp32"


def make_plan(
    request: Request, data: Prepared, run: Run, old: RunRecord | None, step: int, ranks: Ranks
) -> tuple[Plan, RunRecord]:
    """Plan a new run, or the rest of the `old` one, which is at `step`."""
    manifest = data.manifest
    native_bf16 = ranks.device.type == "cuda" and torch.cuda.is_bf16_supported(False)
    if old and requeued():
        log.info("This job was requeued, so the run's stored settings hold.")
        request = _after_requeueing(request, data, old)
    # Once there is a checkpoint, the model that the run began with need no longer exist.
    parent = (
        None if old and request.init_from and not request.init_from.exists() else request.parent
    )

    name, settings = _settings(request, data, old, parent)
    recipe = Recipe.resolve(settings, manifest.tokens)
    check_data(recipe, settings, request, data)
    if request.deepspeed_config or not old:
        config = read_config(request.deepspeed_config or "zero2")
    else:
        config = old.deepspeed_file
    plan = Plan.of(recipe, manifest, config, ranks.size, native_bf16)
    check_config(plan.deepspeed_config)
    initial = old.initial_weights_checksum if old else None
    record = RunRecord(
        recipe_name=old.recipe_name if old else name,
        recipe=recipe,
        steps=plan.steps,
        data_path=None if manifest.synthetic else data.location,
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
    return Request(
        changes={key: asked[key] for key in keys_fixed(Fixed.UNTIL_EXTENDED)}, extend=True
    )


def _settings(
    request: Request, data: Prepared, old: RunRecord | None, parent: ModelFolder | None
) -> tuple[str, Settings]:
    manifest = data.manifest
    shaped = parent or (old if old and old.initial_weights_checksum else None)
    name, layers = layers_for_training(
        NamedSettings(manifest.recipe_name, manifest.settings, manifest.changes),
        manifest.tokens,
        request.recipe_file,
        NamedSettings(old.recipe_name, old.recipe.settings()) if old else None,
        shaped.recipe.settings() if shaped else None,
    )
    return name, overlay(*layers, request.changes)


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
