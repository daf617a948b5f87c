import copy
import json
from pathlib import Path

import pytest
import torch
from engines import PEAK, TUTORIAL, command_for, scheduled
from helpers import (
    bgnmt,
    metrics,
    refusal,
)

from bgnmt.runs.run import Run


def test_numbers_override_the_recipe_and_are_told_and_recorded(data):
    command = command_for(data, TUTORIAL)
    log = bgnmt(*command, "--stop-after", 1).stderr
    assert "train.clip_norm = 0.5 (not 1.0)" in log and "2 micro-batch(es)" in log
    expected = {"optimizer": "adamw", "learning_rate": 0.003, "beta1": 0.8, "epsilon": 1e-7}
    expected |= {"weight_decay": 0, "batch_tokens": 8 * 64, "schedule": "constant", "warmup": 4}
    recorded = json.loads(Path("run/run.json").read_text())["recipe"]["train"]
    assert recorded | expected == recorded and recorded["activation_checkpointing"]

    assert "--set makes it 2" in refusal(*command, "--set", "train.clip_norm=2")
    bgnmt(*command, "--set", "train.clip_norm=0.5", "--stop-after", 2)
    other = copy.deepcopy(TUTORIAL)
    other["scheduler"]["params"]["warmup_min_lr"] = 0
    assert "another scheduler" in refusal(*command_for(data, other))
    bgnmt("train", "--run", "run", "--deepspeed_config", "zero3", "--stop-after", 3)
    assert metrics("run")[-1]["lr"] == pytest.approx(0.002)  # a shipped config keeps the schedule


def test_a_schedulers_rate_and_a_momentum_reach_muon(data):
    config = scheduled("WarmupLR", warmup_max_lr=PEAK / 100, warmup_num_steps=2)
    bgnmt(*command_for(data, config), "--stop-after", 1)
    assert Run(Path("run")).record().recipe.train.muon_learning_rate == pytest.approx(0.01 / 100)
    config["optimizer"] = {"type": "Muon", "params": {"momentum": 0.5}}
    assert "another optimizer" in refusal(*command_for(data, config))
    bgnmt(*command_for(data, config, "half"), "--stop-after", 1)
    usual, half = (Run(Path(run)).checkpoints.tensors(1, "momentum") for run in ("run", "half"))
    torch.testing.assert_close(half["decoder.blocks.0.up"], 10 * usual["decoder.blocks.0.up"])
