from engines import command_for
from helpers import (
    assert_same_run,
    bgnmt,
    refusal,
)


def test_a_batch_that_follows_the_ranks_is_kept_on_resuming(data):
    command = command_for(data, {"train_micro_batch_size_per_gpu": 2})
    assert "updates of 512 tokens" in bgnmt(*command, "--dry-run", "--ranks", 4).stdout
    bgnmt(*command, "--stop-after", 1)
    assert "updates of 128 tokens" in bgnmt(*command, "--dry-run", "--ranks", 4).stdout


def test_an_extended_run_equals_one_that_was_long_from_the_start(train, data):
    """While the rate still warms up, the length of the run does not enter into it."""
    warm = ["--set", "train.warmup=30"]
    assert "Lower train.warmup" in bgnmt(*train, *warm, "--set", "train.steps=10").stderr
    bgnmt(*train, "--extend", "--set", "train.steps=20")
    bgnmt("train", "--data", data, "--run", "long", *warm)
    assert_same_run("run", "long")


def test_an_extension_can_be_taken_back(train):
    bgnmt(*train, "--stop-after", 3)
    bgnmt(*train, "--extend", "--set", "train.steps=3000", "--stop-after", 6)
    assert "is at step 6" in refusal(*train, "--extend", "--set", "train.steps=6")
    assert "Finished 8 updates" in bgnmt(*train, "--extend", "--set", "train.steps=8").stderr
