"""The training loop. Every rank runs it, and they all take each decision at the same step."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import torch
from safetensors import SafetensorError
from torch import Tensor

from bgnmt.data.prepared import Prepared
from bgnmt.errors import UserError
from bgnmt.model.transformer import count_parameters
from bgnmt.progress import Progress
from bgnmt.runs.checkpoints import WEIGHTS, State
from bgnmt.runs.lock import RunLock
from bgnmt.runs.metrics import Metrics, Record, peak_flops
from bgnmt.runs.run import Run, is_better
from bgnmt.training import health
from bgnmt.training.engine import Engine
from bgnmt.training.loader import MicroBatches, load_updates
from bgnmt.training.plan import Plan
from bgnmt.training.ranks import Ranks, SharedError
from bgnmt.training.signals import StopRequest
from bgnmt.training.validation import validate

log = logging.getLogger(__name__)


@dataclass
class Trainer:
    plan: Plan
    data: Prepared
    run: Run
    ranks: Ranks
    engine: Engine
    state: State
    stop: StopRequest
    lock: RunLock
    metrics: Metrics | None  # rank 0's alone

    def __post_init__(self) -> None:
        self.settings = self.plan.recipe.train
        self.tokens = self.skipped_in_a_row = 0
        self.started = time.monotonic() - self.state.seconds
        self.last_save = self.last_report = time.monotonic()
        parameters = count_parameters(self.plan.recipe, self.plan.vocab_size)
        peak = self.ranks.size * peak_flops(self.ranks.device, self.plan.precision != "fp32")
        self.peak_tokens_per_second = peak / (6 * parameters * self.plan.recipe.passes)

    def train(self, last_step: int) -> bool:
        """Train to `last_step`, or while patience lasts. Return whether a signal came first."""
        plan, state = self.plan, self.state
        with Progress("Training", "updates", plan.steps, state.step) as progress:
            for batches in load_updates(self.data, plan, self.ranks, state.step):
                signalled, save_due = self.update(batches)
                leaving = signalled or state.step >= last_step
                validating = state.step % plan.validate_every == 0 or state.step == plan.steps
                reporting = leaving or validating or self.log_due or state.step == 1

                if reporting:
                    progress.note = self.report(validating)
                    leaving |= state.out_of_patience(self.settings.patience)
                if leaving or validating or save_due:
                    self.save()
                progress.advance()
                if leaving:
                    break
        return signalled

    @property
    def log_due(self) -> bool:
        return self.state.step % self.settings.log_every == 0

    def update(self, batches: MicroBatches) -> tuple[bool, bool]:
        """Make one update. Return whether any rank was signalled, and whether any wants to save."""
        save_due = time.monotonic() - self.last_save > 60 * self.settings.save_minutes
        update = self.engine.update(self.state.step, batches, [self.stop.made, save_due])
        self.last_update = update
        self.tokens += update.tokens
        self.state.step += 1
        self.state.updates += update.applied
        self.skipped_in_a_row = 0 if update.applied else self.skipped_in_a_row + 1
        health.track_losses(self.state, [update.loss])
        if problem := health.diagnose(self.state, self.skipped_in_a_row, self.settings):
            raise SharedError(problem)
        signalled, save_due = update.flags
        return signalled, save_due

    def report(self, validating: bool) -> str:
        """Add a record to the metrics, and return its gist."""
        state, speed = self.state, self.tokens / (time.monotonic() - self.last_report)
        record: Record = {
            "step": state.step,
            "loss": fmean(state.unlogged_losses or [float("nan")]),
            "lr": self.last_update.rate,
            "gradient_norm": self.last_update.gradient_norm,
            "tokens_per_second": round(speed),
            "mfu": speed / self.peak_tokens_per_second,
            "skipped": state.step - state.updates,
        }
        if self.log_due:
            state.unlogged_losses.clear()
        if validating:
            record |= self.validate()
        if self.metrics:
            self.metrics.write(record)
        self.tokens, self.last_report = 0, time.monotonic()
        return f"loss {record['loss']:.3f}, {speed:,.0f} tokens/s"

    def validate(self) -> Record:
        state, averaged = self.state, bool(self.settings.average_decay)
        weights = self.engine.gather("average" if averaged else WEIGHTS, self.ranks.device)
        scores, signature, samples = validate(weights, self.plan.recipe, self.data, self.ranks)
        if is_better(scores, state.best):
            state.best, state.best_step, state.stale = scores, state.step, 0
        else:
            state.stale += 1
        kind = "moving average" if averaged else "raw"
        self.write(lambda: self.run.offer_best_model(weights, state.step, kind, scores))
        perplexity = f", perplexity {scores['perplexity']:.2f}" if "perplexity" in scores else ""
        log.info(
            f"Step {state.step}: validation BLEU {scores['bleu']:.2f}, chrF {scores['chrf']:.2f}"
            f"{perplexity}{' on the synthetic sample' * self.data.manifest.synthetic}"
            f"{'' if state.stale else ' (best so far)'}"
        )
        record = {f"valid_{name}": value for name, value in scores.items()}
        return record | {"valid_samples": samples, "signature": signature}

    def save(self) -> None:
        self.state.seconds = time.monotonic() - self.started
        host = torch.device("cpu") if self.ranks.leads else None
        tensors = {kind: self.engine.gather(kind, host) for kind in self.engine.kinds}
        self.write(
            lambda: self.run.save_checkpoint(self.state, tensors, self.settings.keep_checkpoints)
        )
        self.last_save = time.monotonic()

    def write(self, writer: Callable[[], None]) -> None:
        """Have rank 0 write to the run folder. If it cannot, all the ranks stop."""

        def on_leader() -> None:
            self.lock.check()
            try:
                writer()
            except (OSError, SafetensorError) as error:
                raise UserError(
                    f"Cannot write to {self.run.folder}: {error}. What it held is intact. Make "
                    "room, and run the same command to resume from its last checkpoint."
                ) from None

        self.ranks.on_leader(on_leader)


@contextmanager
def start_trainer(
    plan: Plan,
    data: Prepared,
    run: Run,
    ranks: Ranks,
    state: State,
    stop: StopRequest,
    lock: RunLock,
    initial_weights: dict[str, Tensor] | None,
) -> Iterator[Trainer]:
    """Build the engine, and bring it to `state` from that step's checkpoint."""
    read = partial(run.checkpoints.tensors, state.step)
    engine = Engine(plan, ranks, read(WEIGHTS) if state.step else initial_weights)
    if state.step:
        engine.restore(read, state.updates)
    engine.warm_up(data)
    try:
        with Metrics(run, state.step) if ranks.leads else nullcontext() as metrics:
            yield Trainer(plan, data, run, ranks, engine, state, stop, lock, metrics)
    finally:
        if ranks.size == 1:  # a sweep builds many engines in one process
            engine.close()
