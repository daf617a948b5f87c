"""Deciding what a `train` command will do. Nothing here writes."""

import logging
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

import torch

from bgnmt.data.manifest import Manifest
from bgnmt.data.prepared import Prepared
from bgnmt.data.stream import Split
from bgnmt.errors import UserError
from bgnmt.model.folder import WEIGHTS_FILE, ModelFolder
from bgnmt.recipe import Fixed, NamedSettings, Recipe, Settings, keys_fixed, overlay
from bgnmt.recipe.layers import in_updates, layers_for_training
from bgnmt.runs.run import Run, RunRecord, installed_versions
from bgnmt.training.checks import check_data, check_parent, check_resume, check_start
from bgnmt.training.devices import fast_precisions
from bgnmt.training.ds_config import (
    OPTIMIZER_DETAILS,
    Config,
    choose_precision,
    look_up,
    read_config,
    resolve_config,
    resolve_scheduler,
)
from bgnmt.training.ds_faults import find_faults, scheduler_faults
from bgnmt.training.ds_settings import muon_rate_in_step, sets_schedule, settings_in
from bgnmt.training.ranks import Ranks
from bgnmt.training.request import Request, requeued

log = logging.getLogger(__name__)

UNTIMED_STEPS = 10**6  # the length that a run with `train.minutes` has until it has been timed


@dataclass(frozen=True)
class Plan:
    """A recipe, worked out for some data and a number of ranks."""

    recipe: Recipe
    vocab_size: int
    steps: int
    warmup: int
    validate_every: int
    first_dropout: int  # the first update that has dropout, counted from 0
    split: Split
    deepspeed_config: Config

    @classmethod
    def of(
        cls,
        recipe: Recipe,
        manifest: Manifest,
        config: Config,
        ranks: int,
        fast: Collection[str],
        timed_steps: int = 0,
    ) -> "Plan":
        """Work out the lengths and DeepSpeed's config.

        `fast` are the precisions that the device has natively. `timed_steps` is how many
        updates fit in `train.minutes`, once that is known.
        """
        settings = recipe.train
        steps = settings.steps or math.ceil(settings.epochs * manifest.rows / recipe.batch_rows)
        if settings.minutes:
            steps = timed_steps or UNTIMED_STEPS
        warmup = in_updates(settings.warmup, steps)
        validate_every = in_updates(settings.validate_every, steps)
        micro_rows = max(1, settings.micro_batch_tokens // recipe.data.context)
        split = Split(recipe.batch_rows, ranks, micro_rows)
        precision = choose_precision(config, fast)
        config = resolve_config(config, recipe, steps, warmup, split, precision)
        first_dropout = math.ceil(settings.dropout_after * manifest.rows / recipe.batch_rows)
        vocab_size = manifest.vocab_size
        return cls(recipe, vocab_size, steps, warmup, validate_every, first_dropout, split, config)

    @property
    def zero_stage(self) -> int:
        """How much ZeRO shards: 0 is nothing."""
        return self.deepspeed_config["zero_optimization"]["stage"]

    @property
    def precision(self) -> str:
        """What the model computes in: bf16, fp16 or fp32."""
        enabled = (name for name in ("bf16", "fp16") if self.deepspeed_config[name]["enabled"])
        return next(enabled, "fp32")

    @property
    def optimizer_details(self) -> Config:
        """The optimizer's parameters that the recipe has no settings for."""
        defaults = OPTIMIZER_DETAILS.get(self.recipe.train.optimizer, {})
        return defaults | self.deepspeed_config["optimizer"]["params"]

    def compiles(self, device: torch.device) -> bool:
        """Whether the run tries `torch.compile`."""
        setting = self.recipe.train.compile
        return device.type == "cuda" if setting == "auto" else setting

    def uses_cuda_graphs(self, device: torch.device) -> bool:
        """Whether a compiled pass is one CUDA graph.

        Such a graph writes its gradients to the same memory at each replay, which would undo their
        accumulation. ZeRO-3 and recomputing need Python to run between the layers.
        """
        is_whole = self.zero_stage < 3 and not self.recipe.train.activation_checkpointing
        return device.type == "cuda" and is_whole and self.split.accumulation == 1


def make_plan(
    request: Request,
    data: Prepared,
    run: Run,
    old: RunRecord | None,
    step: int,
    ranks: Ranks,
    fast: Collection[str] = (),
) -> tuple[Plan, RunRecord]:
    """Plan a new run, or the rest of the `old` one, which is at `step`."""
    manifest = data.manifest
    if old and requeued():
        log.info("This job was requeued, so the run's stored settings hold.")
        request = _after_requeueing(request, data, old)
    parent = request.surviving_parent if old else request.parent

    name, settings = _settings(request, data, old, parent)
    asked = Recipe.resolve(settings, manifest.tokens)
    check_data(asked, settings, request, data)
    plan_for = partial(
        Plan.of,
        manifest=manifest,
        ranks=ranks.size,
        fast=fast or fast_precisions(ranks.device),
        timed_steps=_timed_steps(asked.train.minutes, old, run, step),
    )
    plan, config = _apply_config(request, old, settings, manifest.tokens, plan_for)
    recipe = plan.recipe
    initial = old.initial_weights_checksum if old else None
    record = RunRecord(
        recipe_name=old.recipe_name if old else name,
        recipe=recipe,
        steps=plan.steps,
        data_path=None if manifest.synthetic else data.location,
        data_checksum=manifest.checksum,
        synthetic=manifest.synthetic,
        initial_weights_checksum=parent.config.files[WEIGHTS_FILE] if parent else initial,
        deepspeed_file=config,
        deepspeed_config=plan.deepspeed_config,
        versions=installed_versions(),
    )
    if old:
        check_resume(old, record, request, run, step)
        _check_same_details(old, record, run)
        record.extended_at = old.extended_at if record.steps == old.steps else step
    elif request.extend:
        raise UserError(f"There is no run to extend in {run.folder}.")
    else:
        check_start(plan.steps, recipe, request, data)
    if parent:
        check_parent(parent, recipe, data)
    if step or not recipe.train.minutes:
        advise(plan)
    return plan, record


def _timed_steps(minutes: float, old: RunRecord | None, run: Run, step: int) -> int:
    """Return the length that a run was given, or for other minutes what its pace so far allows."""
    if not (minutes and old and step):
        return 0
    if minutes == old.recipe.train.minutes:
        return old.steps
    return max(1, math.floor(step * 60 * minutes / run.seconds()))


def _apply_config(
    request: Request,
    old: RunRecord | None,
    settings: Settings,
    corpus_tokens: int,
    plan_for: Callable[..., Plan],
) -> tuple[Plan, Config]:
    """Lay the DeepSpeed config's values over the settings. Return the plan, and that config."""
    name = request.deepspeed_config or (None if old else "zero2")
    stored = old.deepspeed_file if old else {}
    config, faults = find_faults(read_config(name) if name else stored)
    before = plan_for(Recipe.resolve(settings, corpus_tokens), config={})
    in_effect = before.recipe.settings() | {
        "train.steps": before.steps,
        "train.warmup": before.warmup,
        "train.batch_tokens": before.split.rows * before.recipe.data.context,
    }
    layer = {}
    if name or request.recipe:  # otherwise the run's stored recipe has these values already
        layer = settings_in(config, before.recipe, before.split.ranks, faults)
    if old:
        _keep_to_run(old, config, layer)

    lengths = ("train.epochs", "train.minutes")
    asked = {"train.steps" if key in lengths else key for key in request.changes}
    for key in sorted(asked & layer.keys()):
        value = layer.pop(key)
        if name and value != in_effect[key]:
            by_time = key == "train.steps" and before.recipe.train.minutes
            wanted = "follow train.minutes" if by_time else in_effect[key]
            faults.append(f"It makes {key} {value}, but --set makes it {wanted}.")
    if "train.muon_learning_rate" not in asked:
        layer = muon_rate_in_step(layer, before.recipe) | layer
    if changed := [key for key in layer if layer[key] != in_effect[key]]:
        settings = overlay(settings, layer)

    try:
        plan = plan_for(Recipe.resolve(settings, corpus_tokens), config=config)
        faults += scheduler_faults(plan.deepspeed_config["scheduler"], plan.steps)
    except UserError as error:
        faults += str(error).splitlines()
        schedule = {"schedule": layer.get("train.schedule", before.recipe.train.schedule)}
        train = before.recipe.train.model_copy(update=schedule)
        faults += scheduler_faults(resolve_scheduler(config, train, 10, 2), 0)
    if before.recipe.train.schedule == "custom" and not sets_schedule(config):
        faults.append("It names no scheduler, which train.schedule=custom needs.")
    if faults:
        listed = "".join(f"\n  {fault}" for fault in faults)
        raise UserError(f"The DeepSpeed config {name or 'of this run'} cannot be used:{listed}")
    if changed:
        overrides = (f"{key} = {layer[key]} (not {in_effect[key]})" for key in changed)
        log.info(f"The DeepSpeed config overrides the recipe: {', '.join(overrides)}.")
    return plan, config


def _keep_to_run(old: RunRecord, config: Config, layer: Settings) -> None:
    """Where a config is silent, or depends on the ranks, a run goes on as it began."""
    if "train.batch_tokens" in layer and look_up(config, "train_batch_size", "auto") == "auto":
        layer["train.batch_tokens"] = old.recipe.train.batch_tokens
    if not sets_schedule(config) and "scheduler" in old.deepspeed_file:
        config["scheduler"] = old.deepspeed_file["scheduler"]
    if "optimizer" not in config and "optimizer" in old.deepspeed_file:
        config["optimizer"] = old.deepspeed_file["optimizer"]


def _check_same_details(old: RunRecord, new: RunRecord, run: Run) -> None:
    """The recipe lacks some parameters of the scheduler and the optimizer, so compare those."""

    def details(record: RunRecord, entry: str) -> Config:
        lengths = ["total_num_steps", "warmup_num_steps"]  # which --extend may change
        for key in ("T_max", "total_steps"):
            if look_up(record.deepspeed_file, f"{entry}.params.{key}") == "auto":
                lengths.append(key)
        params = look_up(record.deepspeed_config, f"{entry}.params", {})
        kind = look_up(record.deepspeed_config, f"{entry}.type", record.recipe.train.optimizer)
        return {"type": kind} | {key: x for key, x in params.items() if key not in lengths}

    for entry in ("scheduler", "optimizer"):
        before, now = details(old, entry), details(new, entry)
        if before != now:
            raise UserError(
                f"{run.folder} has another {entry}: {before}, not {now}. Choose another --run to "
                "start afresh."
            )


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
        request.gentle,
    )
    return name, overlay(*layers, request.changes)


def advise(plan: Plan) -> None:
    """Warn of a plan that would work, but hardly as was meant."""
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
    if plan.recipe.train.schedule == "cosine" and plan.steps <= 2:
        log.warning("The first two updates have a rate of 0, so this run will learn nothing.")
    if plan.zero_stage == 3 and not plan.recipe.model.layers_per_block:
        log.warning("ZeRO-3 saves little memory unless model.layers_per_block is 1.")
