from pathlib import Path

from engines import run_on_ranks, write_config
from helpers import assert_same_run, bgnmt, last_state, refusal

from bgnmt.runs.run import Run

RARE_VALIDATION = ["--set", "train.validate_every=100000"]


def steps_of(run):
    return Run(Path(run)).record().steps


def test_minutes_fix_the_length_once_and_resuming_is_exact(data):
    timed = ["train", "--data", data, "--run", "timed", "--set", "train.minutes=2"]
    assert "fit in 2 minutes" in bgnmt(*timed, "--dry-run").stdout
    bgnmt(*timed, *RARE_VALIDATION, "--stop-after", 3)
    steps = steps_of("timed")
    assert 10 <= steps < 10**6
    bgnmt(*timed, "--stop-after", 6)
    assert steps_of("timed") == steps
    counted = ["--run", "counted", "--set", f"train.steps={steps}", "--stop-after", 6]
    bgnmt("train", "--data", data, *counted, *RARE_VALIDATION)
    assert_same_run("timed", "counted")

    longer = ["train", "--run", "timed", "--set", "train.minutes=600", "--stop-after", 7]
    assert "--extend" in refusal(*longer)
    seconds = last_state("timed").seconds
    bgnmt(*longer, "--extend")
    assert steps_of("timed") == int(6 * 60 * 600 / seconds)


def test_ranks_agree_on_the_length_however_short_the_time(train):
    log = run_on_ranks(2, [[*train, "--set", "train.minutes=0.001"]])
    assert "will be late" in log and steps_of("run") == last_state("run").step == 10


def test_a_config_with_a_length_contradicts_minutes(train):
    config = {"scheduler": {"type": "WarmupCosineLR", "params": {"total_num_steps": 50}}}
    message = refusal(
        *train, "--set", "train.minutes=1", "--deepspeed_config", write_config(config)
    )
    assert "makes train.steps 50, but --set makes it follow train.minutes" in message
