"""Noticing that a run has gone wrong, before it wastes the rest of its allocation."""

import math

from bgnmt.recipe import TrainSettings
from bgnmt.runs.checkpoints import State

MAX_SKIPPED_IN_A_ROW = 20

# The loss has collapsed once its moving average stays this far above its lowest for this long.
SMOOTHING = 0.98
RISE_FACTOR, RISE_NATS = 1.1, 0.4
COLLAPSE_STEPS = 300


def track_losses(state: State, losses: list[float]) -> None:
    for loss in filter(math.isfinite, losses):
        state.unlogged_losses.append(loss)
        smooth = loss if state.smooth_loss is None else state.smooth_loss
        state.smooth_loss = SMOOTHING * smooth + (1 - SMOOTHING) * loss
        state.lowest_loss = min(state.smooth_loss, state.lowest_loss or math.inf)
        is_high = state.smooth_loss > RISE_FACTOR * state.lowest_loss + RISE_NATS
        state.high_loss_steps = state.high_loss_steps + 1 if is_high else 0


def diagnose(state: State, skipped_in_a_row: int, settings: TrainSettings) -> str | None:
    if skipped_in_a_row >= MAX_SKIPPED_IN_A_ROW:
        problem = (
            f"The last {skipped_in_a_row} updates were skipped: their gradients were not finite"
        )
    elif state.high_loss_steps >= COLLAPSE_STEPS:
        rise = f"from {state.lowest_loss:.2f} to {state.smooth_loss:.2f}"
        problem = f"The loss has collapsed: it rose {rise}"
    else:
        return None
    rates = ["learning_rate"] + ["muon_learning_rate"] * (settings.optimizer == "muon")
    lower = " ".join(f"--set train.{name}={getattr(settings, name) / 3:.2g}" for name in rates)
    return (
        f"{problem}, by step {state.step}. The checkpoints and the best model are untouched. Start "
        f"a new --run with {lower}, or with a larger train.batch_tokens or train.warmup."
    )
