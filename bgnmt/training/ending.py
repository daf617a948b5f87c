"""How a job ends. `conclude` is the one place that decides it, and that tells the user.

finished   the run is complete, or at the step of --stop-after       status 0
stopped    a signal came, and the run is saved                       status 75
failed     with the cause, and with a save where one was possible    status 1
"""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from bgnmt.errors import UserError
from bgnmt.model.folder import MODEL_IN_RUN, Origin
from bgnmt.runs.checkpoints import State
from bgnmt.runs.inputs import ValidationText
from bgnmt.runs.metrics import read_metrics
from bgnmt.runs.run import Run, RunRecord

log = logging.getLogger(__name__)

MIN_PAIRS_TO_CHOOSE_BY = 50


class Ending(NamedTuple):
    """Why the training loop was left. The default means that it reached its last step."""

    signalled: bool = False
    problem: str | None = None
    resumable: bool = True  # False if the same command would be of no use


def keeps_latest_model(texts: Sequence[ValidationText], fine_tuning: bool) -> bool:
    """Whether BLEU is too noisy to choose by, and might discard all that a fine-tune learned."""
    return fine_tuning and texts[0].held_out and len(texts[0].pairs) < MIN_PAIRS_TO_CHOOSE_BY


def conclude(
    ending: Ending, run: Run, record: RunRecord, state: State, texts: Sequence[ValidationText]
) -> bool:
    """Report the outcome. Return whether the job was stopped, and raise if it has failed."""
    saved = max(run.checkpoints.steps(), default=None)
    resumes = f"Saved at step {state.step} of {record.steps}; the same command resumes it."
    if ending.problem:
        outcome = [ending.problem]
        if ending.resumable and saved == state.step:
            outcome.append(resumes)
        elif ending.resumable and saved:
            outcome.append(f"The same command resumes from the checkpoint of step {saved}.")
        elif saved:
            outcome.append(f"The checkpoints, up to step {saved}, are untouched.")
        raise UserError(" ".join(outcome))

    if not record.finished(state):
        outcome = [resumes]
    elif state.step < record.steps:
        outcome = [
            f"Finished early at step {state.step}: no better BLEU in {state.stale} validations."
        ]
    else:
        outcome = [f"Finished {state.step:,} updates in {state.seconds / 60:.1f} minutes."]
    if model := run.best_model():
        origin, fine_tuning = model.config.origin, bool(record.initial_weights_checksum)
        outcome += _describe_model(run, origin, keeps_latest_model(texts, fine_tuning))
        if fine_tuning:
            outcome += _compare_with_start(run, origin, state, texts)
    if record.synthetic:
        outcome.append("This run is on the built-in synthetic sample, not on real text.")
    log.info(" ".join(outcome))
    return ending.signalled and not record.finished(state)


def _describe_model(run: Run, origin: Origin, is_latest: bool) -> list[str]:
    path = run.folder / MODEL_IN_RUN
    if not origin.validation:
        return [f"The model in {path} is that of step {origin.step}, and has not been validated."]
    score = f"validation BLEU {origin.validation['bleu']:.2f}"
    if is_latest:
        return [f"With so few validation pairs, {path} is simply the latest model. It has {score}."]
    return [f"The best model, {path}, has {score}."]


def _compare_with_start(
    run: Run, origin: Origin, state: State, texts: Sequence[ValidationText]
) -> list[str]:
    """Say what fine-tuning has gained, and what it has cost on the other validation sets."""
    if not origin.step:
        return [
            f"No step has beaten the model that it began with, so that one is kept. `bgnmt "
            f"consolidate {run.folder} --step {state.step} --out DIR` gives the trained weights."
        ]
    entries = {entry["step"]: entry for entry in read_metrics(run.metrics) if "valid_bleu" in entry}
    if not (0 in entries and origin.step in entries):
        return []
    start, now = entries[0], entries[origin.step]
    before, after = start.get("sets", {}), now.get("sets", {})
    others = [text.name for text in texts if not text.chooses_model]
    return [f"It began at {start['valid_bleu']:.2f}."] + [
        f"On {name}, BLEU went from {before[name]['bleu']:.2f} to {after[name]['bleu']:.2f}."
        for name in others
        if name in before and name in after
    ]
