import shlex
import shutil
from pathlib import Path

import pytest
from helpers import (
    assert_same_run,
    bgnmt,
    options,
    refusal,
    sample_corpus,
)

from bgnmt.data.prepared import Prepared
from bgnmt.model.folder import ModelFolder


def test_other_settings_or_data_are_refused_and_moved_data_is_not(train, data, whole):
    bgnmt(*train, "--stop-after", 3)
    assert "train.seed is 1, not 2" in refusal(*train, "--set", "train.seed=2")
    assert "--extend" in refusal(*train, "--set", "train.steps=30")
    assert "other data" in refusal("train", "--sample", "--run", "run")
    shutil.copytree(data, "moved")
    bgnmt(
        "train",
        "--run",
        "run",
        "--data",
        "moved",
        *options({"train.log_every": 3, "decode.beam": 2}),
    )
    assert_same_run("run", whole)
    assert ModelFolder(Path("run")).recipe.decode.beam == 2


def test_other_data_settings_are_refused_with_a_command_that_works(data):
    shutil.copytree(data, "mine")
    command = ["train", "--recipe", "tiny", "--set", "data.context=32", "--stop-after", 1]
    message = refusal(*command, "--data", "mine")
    assert "data.context is 64, not 32" in message
    bgnmt(*shlex.split(message.splitlines()[-1])[1:])
    bgnmt(*command, "--data", "mine-2")
    assert "no prepared data in absent" in refusal("train", "--data", "absent")


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        (["--set", "data.context=32"], {"data.context": 32, "model.width": 96, "model.layers": 1}),
        (["--recipe", "portable"], {"data.context": 256, "model.attention": "causal"}),
    ],
)
def test_that_command_keeps_the_direction_and_the_rest_of_the_recipe(asked, expected):
    direction = {"data.source": "en", "data.target": "bg"}
    texts = ["--train", *sample_corpus("a", 100)[::-1], "--out", "mine"]
    bgnmt("prepare", *texts, "--recipe", "tiny", *options(direction | {"model.layers": 1}))
    message = refusal("train", "--data", "mine", *asked)
    bgnmt(*shlex.split(message.splitlines()[-1])[1:])
    assert Prepared(Path("mine-2")).recipe.settings().items() >= (direction | expected).items()
    bgnmt("train", "--data", "mine-2", *asked, "--dry-run")


def test_a_forgotten_init_from_is_told_with_the_runs_length(whole):
    texts = ["--train", *sample_corpus("a", 30), "--valid", *sample_corpus("v", 2, "dev")]
    bgnmt("prepare", *texts, "--tokenizer-from", whole)
    log = bgnmt("train", "--set", "train.minutes=2", "--dry-run").stderr
    assert "starts from random weights, for 2 minutes." in log
