"""The training loop. Every rank runs it, and they all take each decision at the same step."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
from bgnmt.runs.inputs import ValidationText
from bgnmt.runs.lock import RunLock
from bgnmt.runs.metrics import Entry, Metrics, peak_flops, scalars
from bgnmt.runs.run import Run, is_better, validated_kind
from bgnmt.training import health
from bgnmt.training.ending import Ending, keeps_latest_model
from bgnmt.training.engine import Engine
from bgnmt.training.loader import MicroBatches, load_updates
from bgnmt.training.plan import Plan
from bgnmt.training.ranks import Ranks
from bgnmt.training.signals import StopRequest, children_ignore_stop_signals
from bgnmt.training.validation import Validation, validate

log = logging.getLogger(__name__)


@dataclass
class Trainer:
    """Updates, validates and saves.

    A fault that leaves the weights sound, such as lost data or a full disk, does not raise. It is
    noted in `problem`, and the ranks then save together and leave.
    """

    plan: Plan
    data: Prepared
    texts: list[ValidationText]
    run: Run
    ranks: Ranks
    state: State
    stop: StopRequest
    lock: RunLock
    fine_tuning: bool

    def __post_init__(self) -> None:
        self.settings = self.plan.recipe.train
        self.metrics = Metrics(self.run)
        self.problem: str | None = None
        self.signalled = False
        self.note = ""  # for the progress bar

    def train(self, last_step: int, initial_weights: dict[str, Tensor] | None) -> Ending:
        """Train to `last_step`, or while patience lasts, or until a signal or a fault comes."""
        with children_ignore_stop_signals():
            self._start_engine(initial_weights)
            try:
                self._train(last_step)
            except health.DivergedError as error:
                return Ending(problem=str(error), resumable=False)
            finally:
                if self.ranks.size == 1:  # a sweep builds many engines in one process
                    self.engine.close()
        problem = self.ranks.first_problem(self.problem)
        return Ending(self.signalled, problem, resumable=self.ranks.on_leader(self.lock.is_mine))

    def _start_engine(self, initial_weights: dict[str, Tensor] | None) -> None:
        plan, state = self.plan, self.state
        read = partial(self.run.checkpoints.tensors, state.step)
        self.engine = Engine(plan, self.ranks, read(WEIGHTS) if state.step else initial_weights)
        if state.step:
            self.engine.restore(read, state.updates)
        self.engine.warm_up(self.data)

        sampled = self.engine.model.sampled_outputs
        outputs = min(sampled or plan.vocab_size, plan.vocab_size)
        flops_per_token = 6 * count_parameters(plan.recipe, outputs) * plan.recipe.passes
        peak = self.ranks.size * peak_flops(self.ranks.device, plan.precision)
        self.peak_tokens_per_second = peak / flops_per_token

    def _train(self, last_step: int) -> None:
        plan, state = self.plan, self.state
        self.started = time.monotonic() - state.seconds
        self.updates = load_updates(self.data, plan, self.ranks, state.step)
        with self._noting_problems():
            self._write_on_leader(lambda: self.metrics.start(state.step, plan.recipe.settings()))
            self.batches = self.ranks.on_each(lambda: next(self.updates))
        if not self.problem and state.validation_due:  # a fine-tune's start, or one that failed
            self._record({"step": state.step} | self._validate())
            if state.step:
                self._save()
        if any(self.ranks.gather(self.problem)) or state.step >= last_step or self._at_end:
            return

        self.tokens, self.last_report, self.last_save = 0, time.monotonic(), time.monotonic()
        going_on = self._step(last_step)  # the first is slow, and would spoil the time estimate
        with Progress("Training", "updates", plan.steps, state.step) as progress:
            while going_on:
                going_on = self._step(last_step)
                progress.note = self.note
                progress.advance()

    def _step(self, last_step: int) -> bool:
        """Make one update, and whatever is due after it. Return whether to go on."""
        plan, state = self.plan, self.state
        leaving, save_due = self._update(self.batches)
        leaving |= state.step >= last_step
        validating = state.step % plan.validate_every == 0 or state.step == plan.steps

        if leaving or validating or self._log_due or state.step == 1:
            entry = self._measure()
            self._record(entry | self._validate() if validating else entry)
            self.tokens, self.last_report = 0, time.monotonic()
        if self._at_end:
            health.check_updates(state, self.settings, at_end=True)
        leaving |= self._at_end or state.validation_due
        if leaving or validating or save_due:
            leaving |= not self._save()
        return not leaving

    @property
    def _log_due(self) -> bool:
        return self.state.step % self.settings.log_every == 0

    @property
    def _at_end(self) -> bool:
        state = self.state
        return state.step >= self.plan.steps or state.out_of_patience(self.settings.patience)

    def _update(self, batches: MicroBatches) -> tuple[bool, bool]:
        """Make one update. Return whether any rank must leave, and whether any wants to save."""
        # Fetch the next batches first: if that fails, this update can still tell the other ranks.
        with self._noting_problems():
            self.batches = next(self.updates)
        save_due = time.monotonic() - self.last_save > 60 * self.settings.save_minutes
        flags = [self.stop.made, self.problem is not None, save_due]
        with self.ranks.updating():
            self.last_update = update = self.engine.update(self.state.step, batches, flags)
        self.signalled, failed, save_due = update.flags
        self.tokens += update.tokens
        health.track_update(self.state, update.loss, update.applied)
        health.check_updates(self.state, self.settings)
        return self.signalled or failed, save_due

    def _measure(self) -> Entry:
        state, speed = self.state, self.tokens / (time.monotonic() - self.last_report)
        loss = fmean(state.unlogged_losses or [float("nan")])
        if self._log_due:
            state.unlogged_losses.clear()
        self.note = f"loss {loss:.3f}, {speed:,.0f} tokens/s"
        return {
            "step": state.step,
            "loss": loss,
            "lr": self.last_update.rate,
            "gradient_norm": self.last_update.gradient_norm,
            "tokens_per_second": round(speed),
            "mfu": speed / self.peak_tokens_per_second,
            "skipped": state.skipped,
        }

    def _record(self, entry: Entry) -> None:
        """Add to the metrics. The other ranks do not wait, and hear of a fault with the update."""
        if self.ranks.leads:
            with self._noting_problems():
                self._write(lambda: self.metrics.write(entry))
                self.engine.monitor(scalars(entry))

    def _validate(self) -> Entry:
        """Validate, and keep the model if it is the best. If that fails, it stays due."""
        state, run = self.state, self.run
        state.validation_due = True
        kind = validated_kind(self.plan.recipe) if state.step else WEIGHTS
        weights = self.engine.gather(kind, self.ranks.device)
        with self._noting_problems():
            found = validate(weights, self.plan.recipe, self.data.tokenizer, self.texts, self.ranks)
            health.check_scores(found.scores, state, self.settings)
            latest_wins = keeps_latest_model(self.texts, self.fine_tuning)
            keep = run.replace_best_model if latest_wins else run.offer_best_model
            self._write_on_leader(lambda: keep(weights, state.step, found.scores))

            improved = is_better(found.scores, state.best)
            if improved or latest_wins:
                state.best, state.best_step, state.stale = found.scores, state.step, 0
            else:
                state.stale += 1
            state.validation_due = False
            self._log_validation(found, improved and not latest_wins)
            entry = {f"valid_{name}": value for name, value in found.scores.items()}
            sets = {"sets": found.sets} if found.sets else {}
            return entry | sets | {"valid_samples": found.samples, "signature": found.signature}
        return {}

    def _log_validation(self, found: Validation, is_best: bool) -> None:
        scores = found.scores
        line = f"Step {self.state.step}: validation BLEU {scores['bleu']:.2f}"
        line += f", chrF {scores['chrf']:.2f}"
        if "perplexity" in scores:
            line += f", perplexity {scores['perplexity']:.2f}"
        if self.data.manifest.synthetic:
            line += " on the synthetic sample"
        if not self.state.step:
            line += " (before fine-tuning)"
        elif is_best:
            line += " (best so far)"
        each = (f"; {label} {of_set['bleu']:.2f}" for label, of_set in found.sets.items())
        log.info(line + "".join(each))

    def _save(self) -> bool:
        """Write a checkpoint, and return whether that worked."""
        state, keep = self.state, self.settings.keep_checkpoints
        state.seconds = time.monotonic() - self.started
        host = torch.device("cpu") if self.ranks.leads else None
        tensors = {kind: self.engine.gather(kind, host) for kind in self.engine.kinds}
        with self._noting_problems():
            self._write_on_leader(lambda: self.run.save_checkpoint(state, tensors, keep))
            self.last_save = time.monotonic()
            return True
        return False

    def _write_on_leader(self, writer: Callable[[], None]) -> None:
        self.ranks.on_leader(lambda: self._write(writer))

    def _write(self, writer: Callable[[], None]) -> None:
        try:
            self.lock.check()
            writer()
        except (OSError, SafetensorError) as error:
            self.lock.check()  # the folder may have gone in the middle of the write
            reason = getattr(error, "strerror", None) or error
            raise UserError(f"Cannot write to {self.run.folder}: {reason}.") from None

    @contextmanager
    def _noting_problems(self) -> Iterator[None]:
        try:
            yield
        except health.DivergedError:
            raise
        except (UserError, OSError) as error:
            self.problem = self.problem or self.ranks.explain(error)
