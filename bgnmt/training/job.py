"""One `train` command from start to end: find the data, plan, open the run, train, report."""

import logging
import math
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch

from bgnmt.data.prepare import prepare_sample
from bgnmt.data.prepared import Prepared
from bgnmt.errors import UserError
from bgnmt.model.folder import WEIGHTS
from bgnmt.model.transformer import count_parameters
from bgnmt.recipe import NamedSettings, read_recipe
from bgnmt.recipe.layers import layers_for_prepare
from bgnmt.runs.checkpoints import State
from bgnmt.runs.lock import RunLock
from bgnmt.runs.run import LOCK, Run, RunRecord
from bgnmt.training.plan import Plan, make_plan
from bgnmt.training.ranks import Ranks, join_ranks
from bgnmt.training.request import Request, requeued
from bgnmt.training.signals import StopRequest

log = logging.getLogger(__name__)

DEFAULT_DATA = Path("data/prepared")
RUNS = Path("runs")


def train(request: Request, stop: StopRequest) -> bool:
    """Start or resume a run. Return whether a signal stopped it before its end."""
    ranks = join_ranks(request.device)
    with ranks.leaving_together(), ExitStack() as stack:
        data, run = ranks.on_each(lambda: find_data_and_run(request, stack))
        lock = RunLock(run.folder / LOCK)
        plan, record, state = ranks.on_leader(lambda: _open(request, data, run, ranks, lock, stack))
        last_step = min(plan.steps, request.stop_after or plan.steps)
        signalled = False
        if record.finished(state):
            log.info(
                f"{run.folder} is already finished. To train on, add --extend with a larger "
                "train.steps, train.epochs or train.patience."
            )
        elif state.step < last_step:
            weights = _initial_weights(request, record, state)
            with _explaining_failures(plan):
                from bgnmt.training.loop import start_trainer  # DeepSpeed had to be set up first

                with start_trainer(plan, data, run, ranks, state, stop, lock, weights) as trainer:
                    signalled = trainer.train(last_step)
        _report(run, record, state)
    return signalled and not record.finished(state)


def find_data_and_run(request: Request, stack: ExitStack) -> tuple[Prepared, Run]:
    run = Run(request.run) if request.run else None
    folder = request.data
    if folder is None and not request.sample:
        if run and run.exists:
            folder = run.record().data_path
        elif DEFAULT_DATA.exists():
            folder = DEFAULT_DATA
    if folder:
        data = Prepared(folder)
        name = Path(request.recipe).stem if request.recipe else data.manifest.recipe_name
        return data, run or Run(RUNS / (f"{name}-tuned" if request.init_from else name))

    run = run or Run(RUNS / "sample")
    log.info(
        f"Training on the built-in synthetic sample, into {run.folder}. For real text, give --data."
    )
    if run.exists and (not request.recipe or requeued()):
        recipe = NamedSettings(run.record().recipe_name, run.record().recipe.settings())
    else:
        recipe = request.recipe_file or read_recipe("tiny")
    # Preparing it is quick and deterministic, so each rank makes its own copy.
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    return Prepared(
        prepare_sample(scratch, *layers_for_prepare(recipe, None, request.changes))
    ), run


def _open(
    request: Request, data: Prepared, run: Run, ranks: Ranks, lock: RunLock, stack: ExitStack
) -> tuple[Plan, RunRecord, State]:
    on_gpu = ranks.device.type == "cuda"
    run.refuse_foreign_folder()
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
    run.open(record, state.step, data, None if existed else request.parent)

    log.info(f"Data: {describe_data(data)}")
    log.info(
        f"Recipe {record.recipe_name}: {count_parameters(plan.recipe, plan.vocab_size):,} "
        f"parameters, {describe_updates(plan, data)}"
    )
    log.info(
        f"DeepSpeed ZeRO-{plan.zero_stage} in {plan.precision} on {ranks.size} "
        f"{'GPU' if on_gpu else 'CPU'} rank(s), {plan.split.accumulation} micro-batch(es) each"
    )
    if state.step and not record.finished(state):
        log.info(f"Resuming {run.folder} from step {state.step}.")
    elif existed and not state.step:
        log.info(f"{run.folder} stopped before its first checkpoint, so it starts from step 0.")
    return plan, record, state


def _initial_weights(
    request: Request, record: RunRecord, state: State
) -> dict[str, torch.Tensor] | None:
    if state.step or not record.initial_weights_checksum:
        return None
    parent = request.parent
    if not parent or parent.config.files[WEIGHTS] != record.initial_weights_checksum:
        raise UserError("This run has no checkpoint yet, so it needs the same --init-from again.")
    return parent.weights()


def describe_data(data: Prepared) -> str:
    manifest, languages = data.manifest, data.recipe.data
    return (
        f"{'the synthetic sample' if manifest.synthetic else data.folder}, {manifest.pairs:,} "
        f"{languages.source}-{languages.target} pairs, {manifest.tokens:,} tokens"
    )


def describe_updates(plan: Plan, data: Prepared) -> str:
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
        if isinstance(error, torch._dynamo.exc.ShortenTraceback):
            raise UserError(
                "torch.compile failed. It needs a C compiler, Python's headers and a recent GPU. "
                f"To do without it, add --set train.compile=false. ({str(error).splitlines()[0]})"
            ) from None
        raise


def _ways_to_save_memory(plan: Plan) -> str:
    ways = "--set train.activation_checkpointing=true, or more GPUs with --deepspeed_config zero3"
    if plan.split.micro_rows == 1:
        return ways
    smaller = math.ceil(plan.split.micro_rows / 2) * plan.recipe.data.context
    return f"--set train.micro_batch_tokens={smaller}, or {ways}"


def _report(run: Run, record: RunRecord, state: State) -> None:
    if not record.finished(state):
        outcome = f"Saved at step {state.step} of {record.steps}; the same command resumes it."
    elif state.step < record.steps:
        outcome = (
            f"Finished early at step {state.step}: no better BLEU in {state.stale} validations."
        )
    else:
        outcome = f"Finished {state.step:,} updates in {state.seconds / 60:.1f} minutes."
    if best := run.best_scores():
        outcome += f" The best model, {run.model}, has validation BLEU {best['bleu']:.2f}."
    elif state.best:
        outcome += f" {run.model} is gone; `bgnmt consolidate --step {state.step}` makes a model."
    if record.synthetic:
        outcome += " This run is on the built-in synthetic sample, not on real text."
    log.info(outcome)
