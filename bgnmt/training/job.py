"""One `train` command from start to end: find the data, plan, open the run, train, report."""

import logging
import math
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path

import torch

from bgnmt.data.prepare import prepare_sample
from bgnmt.data.prepared import Prepared
from bgnmt.errors import UserError
from bgnmt.model.folder import RUN_RECORD, WEIGHTS_FILE, ModelFolder
from bgnmt.model.transformer import count_parameters
from bgnmt.recipe import Fixed, NamedSettings, keys_fixed, read_recipe
from bgnmt.recipe.layers import layers_for_prepare
from bgnmt.runs.checkpoints import State
from bgnmt.runs.inputs import ValidationText
from bgnmt.runs.lock import RunLock
from bgnmt.runs.run import DEFAULT_DATA, LOCK, Run, RunRecord
from bgnmt.training.corpus_start import corpus_start
from bgnmt.training.ending import Ending, conclude
from bgnmt.training.plan import Plan, advise, make_plan
from bgnmt.training.ranks import Ranks, join_ranks
from bgnmt.training.request import Request, requeued
from bgnmt.training.signals import StopRequest

log = logging.getLogger(__name__)

RUNS = Path("runs")


def train(request: Request, stop: StopRequest) -> bool:
    """Start or resume a run. Return whether a signal stopped it before its end."""
    ranks = join_ranks(request.device)
    # What libraries print belongs in the log, where a closed pipe does no harm.
    with redirect_stdout(sys.stderr), ranks.leaving_together(), ExitStack() as stack:
        data, run = ranks.on_each(lambda: find_data_and_run(request, stack))
        lock = RunLock(run.root / LOCK)
        plan, record, state, texts = ranks.on_leader(
            lambda: _open(request, data, run, ranks, lock, stack)
        )
        fine_tuning, weights = bool(record.initial_weights_checksum), None
        if fine_tuning and not state.step:
            weights = ranks.on_each(lambda: _initial_weights(request, record))
            state.validation_due = True
        elif plan.recipe.model.aligned and not state.step:
            weights = ranks.on_leader(lambda: corpus_start(data, plan.recipe))
        if plan.recipe.train.minutes and not state.step:
            with _explaining_failures(plan):
                plan, record = _fix_length(plan, record, request, data, texts, run, ranks)
        last_step = min(plan.steps, request.stop_after or plan.steps)
        ending = Ending()
        if record.finished(state):
            log.info(
                f"{run.folder} is already finished. To train on, add --extend with a larger "
                "train.steps, train.epochs, train.minutes or train.patience."
            )
        elif state.step < last_step or state.validation_due:
            from bgnmt.training.loop import Trainer  # DeepSpeed had to be set up first

            with _explaining_failures(plan):
                trainer = Trainer(plan, data, texts, run, ranks, state, stop, lock, fine_tuning)
                ending = trainer.train(last_step, weights)
        return ranks.on_leader(lambda: conclude(ending, run, record, state, texts))


def find_data_and_run(request: Request, stack: ExitStack) -> tuple[Prepared, Run]:
    """Open the data, and name the run. The built-in sample lasts for as long as `stack`."""
    if request.data:
        location = request.data
    elif request.sample:
        location = None
    elif request.run and (run := Run(request.run)).exists:
        location = run.record().data_path
    else:
        location = DEFAULT_DATA if DEFAULT_DATA.exists() else None
    if location:
        data = Prepared(location)
        stack.callback(data.close)
        name = Path(request.recipe).stem if request.recipe else data.manifest.recipe_name
        return data, Run(request.run or RUNS / (f"{name}-tuned" if request.init_from else name))

    run = Run(request.run or RUNS / "sample")
    log.info(
        f"Training on the built-in synthetic sample, into {run.folder}. For real text, give --data."
    )
    record = run.record() if run.exists else None
    if record and (not request.recipe or requeued()):
        recipe = NamedSettings(record.recipe_name, record.recipe.settings())
    else:
        recipe = request.recipe_file or read_recipe("tiny")
        if record:  # the text stays as the run has had it, even if the defaults have changed
            text = {key: record.recipe.settings()[key] for key in keys_fixed(Fixed.BY_TEXT)}
            recipe = replace(recipe, settings=text | recipe.settings)
    # Preparing it is quick and deterministic, so each rank makes its own copy.
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    sample = prepare_sample(scratch, *layers_for_prepare(recipe, None, request.changes))
    return Prepared(sample), run


def _open(
    request: Request, data: Prepared, run: Run, ranks: Ranks, lock: RunLock, stack: ExitStack
) -> tuple[Plan, RunRecord, State, list[ValidationText]]:
    on_gpu = ranks.device.type == "cuda"
    run.refuse_foreign_folder()
    data.check_shard_sizes()
    existed = run.exists
    if existed:
        stack.enter_context(lock)
    state = run.state()
    old = run.record() if existed else None
    plan, record = make_plan(request, data, run, old, state.step, ranks)
    if not existed:  # only now, so that a refused command leaves no folder behind
        run.folder.mkdir(parents=True, exist_ok=True)
        stack.enter_context(lock)
        if run.exists:
            raise UserError(f"Another job has just created {run.folder}. Choose another --run.")

    if state.step == record.extended_at:
        state.stale = 0  # the schedule has just changed, so patience starts over
    if old and record.finished(state) and old.finished(state):
        record = old  # nothing will be trained, so its record stays true
    texts = run.open(record, state, data, _parent(request, record))

    log.info(f"Data: {describe_data(data)}")
    log.info(
        f"Recipe {record.recipe_name}: {count_parameters(plan.recipe, plan.vocab_size):,} "
        f"parameters, {describe_updates(plan, data, state.step)}"
    )
    log.info(
        f"DeepSpeed ZeRO-{plan.zero_stage} in {plan.precision} on {ranks.size} "
        f"{'GPU' if on_gpu else 'CPU'} rank(s), {plan.split.accumulation} micro-batch(es) each"
    )
    if state.step and not record.finished(state):
        log.info(f"Resuming {run.folder} from step {state.step}.")
    elif existed and not state.step:
        log.info(f"{run.folder} stopped before its first checkpoint, so it starts from step 0.")
    return plan, record, state, texts


def _fix_length(
    plan: Plan,
    record: RunRecord,
    request: Request,
    data: Prepared,
    texts: list[ValidationText],
    run: Run,
    ranks: Ranks,
) -> tuple[Plan, RunRecord]:
    """Turn `train.minutes` into updates, and store their number, so that resuming stays exact."""
    from bgnmt.training.timing import updates_that_fit  # DeepSpeed had to be set up first

    steps = updates_that_fit(plan, data, texts, ranks, request.started)
    plan = Plan.of(
        plan.recipe, data.manifest, record.deepspeed_file, ranks.size, [plan.precision], steps
    )
    record = record.model_copy(update={"steps": steps, "deepspeed_config": plan.deepspeed_config})
    ranks.on_leader(lambda: record.write(run.root / RUN_RECORD))
    log.info(f"That is {_count_updates(plan, data)}.")
    advise(plan)
    return plan, record


def _parent(request: Request, record: RunRecord) -> ModelFolder | None:
    """Return the model that the run began with, if it was named and is still there."""
    parent = request.surviving_parent
    if parent and parent.config.files[WEIGHTS_FILE] == record.initial_weights_checksum:
        return parent
    return None


def _initial_weights(request: Request, record: RunRecord) -> dict[str, torch.Tensor]:
    if not (parent := _parent(request, record)):
        raise UserError("This run has no checkpoint yet, so it needs the same --init-from again.")
    return parent.weights()


def describe_data(data: Prepared) -> str:
    """Say where the data is, and how much of it there is."""
    manifest, languages = data.manifest, data.recipe.data
    return (
        f"{'the synthetic sample' if manifest.synthetic else data.folder}, {manifest.pairs:,} "
        f"{languages.source}-{languages.target} pairs, {manifest.tokens:,} tokens"
    )


def describe_updates(plan: Plan, data: Prepared, step: int) -> str:
    """Say how long a run is that stands at `step`."""
    if plan.recipe.train.minutes and not step:
        return f"as many updates as fit in {plan.recipe.train.minutes:g} minutes"
    return _count_updates(plan, data)


def _count_updates(plan: Plan, data: Prepared) -> str:
    epochs = plan.steps * plan.split.rows / data.manifest.rows
    tokens = plan.split.rows * plan.recipe.data.context
    return f"{plan.steps:,} updates of {tokens:,} tokens ({epochs:.1f} epochs)"


@contextmanager
def _explaining_failures(plan: Plan) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error):
            raise UserError(
                f"Out of memory. Run the command again with {_ways_to_save_memory(plan)}. Each "
                "update keeps its batch."
            ) from None
        raise


def _ways_to_save_memory(plan: Plan) -> str:
    ways = "--set train.activation_checkpointing=true, or more GPUs with --deepspeed_config zero3"
    if plan.split.micro_rows == 1:
        return ways
    smaller = math.ceil(plan.split.micro_rows / 2) * plan.recipe.data.context
    return f"--set train.micro_batch_tokens={smaller}, or {ways}"
