"""Noticing that a run has gone wrong, before it wastes its allocation or passes for finished."""

import math

from bgnmt.errors import UserError
from bgnmt.recipe import TrainSettings
from bgnmt.runs.checkpoints import State

# Updates whose gradient is not finite: this many in a row, or this many and a tenth of all.
MAX_SKIPPED_UPDATES = 20
MAX_SKIPPED_AT_THE_END = 3
MAX_SKIPPED_SHARE = 0.1

# The loss has collapsed once its moving average stays this far above its lowest for this long.
SMOOTHING = 0.98
RISE_FACTOR, RISE_NATS = 1.1, 0.4
COLLAPSE_STEPS = 300


class DivergedError(UserError):
    """The weights are of no more use, so they must not be saved. Every rank raises it at once."""


def track_update(state: State, loss: float, applied: bool) -> None:
    """Count one step into the state."""
    state.step += 1
    if applied:
        state.updates += 1
    state.skipped_in_a_row = 0 if applied else state.skipped_in_a_row + 1
    if math.isfinite(loss):
        state.unlogged_losses.append(loss)
        smooth = loss if state.smooth_loss is None else state.smooth_loss
        state.smooth_loss = SMOOTHING * smooth + (1 - SMOOTHING) * loss
        state.lowest_loss = min(state.smooth_loss, state.lowest_loss or math.inf)
        is_high = state.smooth_loss > RISE_FACTOR * state.lowest_loss + RISE_NATS
        state.high_loss_steps = state.high_loss_steps + 1 if is_high else 0


def check_updates(state: State, settings: TrainSettings, at_end: bool = False) -> None:
    """Raise `DivergedError` if the run should not go on, or `at_end` not be called finished."""
    limit = MAX_SKIPPED_AT_THE_END if at_end else MAX_SKIPPED_UPDATES
    skipped = "updates were skipped: their gradients were not finite"
    if state.skipped_in_a_row >= limit or (at_end and not state.updates):
        raise _diverged(f"The last {state.skipped_in_a_row} {skipped}", state, settings)
    if state.skipped >= max(limit, MAX_SKIPPED_SHARE * state.step):
        raise _diverged(f"{state.skipped} of {state.step} {skipped}", state, settings)
    if state.high_loss_steps >= COLLAPSE_STEPS:
        rise = f"from {state.lowest_loss:.2f} to {state.smooth_loss:.2f}"
        raise _diverged(f"The loss has collapsed: it rose {rise}", state, settings)


def check_scores(scores: dict[str, float], state: State, settings: TrainSettings) -> None:
    """Raise `DivergedError` if a validation shows that the model computes no numbers."""
    if not all(map(math.isfinite, scores.values())):
        problem = "The run has diverged: its validation loss is not finite"
        if state.skipped:
            problem += f", and {state.skipped} updates were skipped"
        raise _diverged(problem, state, settings)


def _diverged(problem: str, state: State, settings: TrainSettings) -> DivergedError:
    rates = ["learning_rate"]
    if settings.optimizer == "muon":
        rates.append("muon_learning_rate")
    lower = " ".join(f"--set train.{name}={getattr(settings, name) / 3:.2g}" for name in rates)
    return DivergedError(
        f"{problem}, by step {state.step}. Start a new --run with {lower}, or with a larger "
        "train.batch_tokens or train.warmup."
    )
