from pathlib import Path

import pytest
import torch
from helpers import (
    bgnmt,
    options,
    pairs_of,
    sample_corpus,
    write_corpus,
)

from bgnmt.errors import UserError
from bgnmt.model.folder import ModelFolder
from bgnmt.runs.checkpoints import State
from bgnmt.runs.run import Run
from bgnmt.training.ending import Ending, conclude


def test_a_fine_tune_that_only_gets_worse_says_so_and_keeps_its_start(trained):
    bgnmt("consolidate", trained, "--out", "model")
    swapped = [(source, "No.") for source, _ in pairs_of("test")[:30]]
    texts = ["--train", *write_corpus("bad", swapped), "--valid", *sample_corpus("v", 8, "dev")]
    bgnmt("prepare", *texts, "--tokenizer-from", "model", "--set", "data.filter=false")
    settings = {"train.learning_rate": 0.05, "train.steps": 8, "train.validate_every": 8}
    log = bgnmt("train", "--init-from", "model", "--run", "run", *options(settings)).stderr
    assert "best so far" not in log and "No step has beaten the model that it began with" in log
    assert "does not come with its validation text" in log
    torch.testing.assert_close(*(ModelFolder(Path(f)).weights() for f in ("run", "model")))


@pytest.mark.parametrize(
    ("step", "resumable", "advice"),
    [
        (20, True, "Saved at step 20 of 20; the same command resumes it."),
        (21, True, "The same command resumes from the checkpoint of step 20."),
        (21, False, "The checkpoints, up to step 20, are untouched."),
    ],
)
def test_a_failure_says_what_is_saved(whole, step, resumable, advice):
    run, ending = Run(whole), Ending(problem="It broke.", resumable=resumable)
    with pytest.raises(UserError) as failure:
        conclude(ending, run, run.record(), State(step=step), [])
    assert str(failure.value) == f"It broke. {advice}"
