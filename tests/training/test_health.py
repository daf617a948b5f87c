from contextlib import nullcontext
from pathlib import Path

import pytest
from helpers import (
    NO_DROPOUT,
    bgnmt,
    last_state,
    options,
    refusal,
)

from bgnmt.runs.checkpoints import State
from bgnmt.runs.run import Run
from bgnmt.training import health


def test_a_streak_of_skipped_updates_stops_the_run(data):
    settings = {"train.learning_rate": 1e30, "train.steps": 60, "train.warmup": 2}
    command = [
        "train",
        "--data",
        data,
        "--run",
        "run",
        *options(settings | {"train.validate_every": 60}),
    ]
    bgnmt(*command, "--stop-after", 2)
    assert "20 updates were skipped" in refusal(*command)
    assert last_state("run").step == 2
    assert Run(Path("run")).checkpoints.tensors(2, "weights")["embedding"].isfinite().all()


def test_a_collapsed_run_stops_and_says_what_to_change(data):
    settings = {"train.steps": 2000, "train.warmup": 1000, "train.validate_every": 2000}
    settings |= {"train.optimizer": "adamw", "train.learning_rate": 6, "model.norm": "post"}
    settings["model.attention"] = "prefix"  # an aligned decoder's gradient overflows first
    message = refusal("train", "--data", data, *NO_DROPOUT, *options(settings))
    assert "loss has collapsed" in message and "--set train.learning_rate=2" in message


def test_a_run_of_mostly_skipped_updates_is_a_failure_each_time(train):
    command = [*train, *options({"train.learning_rate": 1e30, "train.patience": 2})]
    for _ in range(2):
        message = refusal(*command)
        assert "skipped" in message and "Finished" not in message


@pytest.mark.parametrize(
    ("applied", "at_end", "fails"),
    [
        ("+" * 100 + "-" * 19, False, False),
        ("+" * 900 + "-" * 20, False, True),
        ("+-" * 20, False, True),
        (("+" * 19 + "-") * 30, True, False),
        ("+++" + "-" * 12, True, True),
        ("+" * 900 + "---", True, True),
        ("+-+-+-+", True, True),
        ("-", True, True),
    ],
    ids=range(8),
)
def test_how_many_skipped_updates_are_too_many(whole, applied, at_end, fails):
    state, recipe = State(), Run(whole).record().recipe
    for mark in applied:
        health.track_update(state, 1.0, mark == "+")
    with pytest.raises(health.DivergedError) if fails else nullcontext():
        health.check_updates(state, recipe.train, at_end)
