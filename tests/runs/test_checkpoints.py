from pathlib import Path

import pytest
from forked import Forked
from helpers import (
    assert_same_run,
    bgnmt,
    finish,
    metrics,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from bgnmt.runs.run import Run


@pytest.mark.parametrize("name", ["weights.safetensors", "momentum.safetensors", "state.json"])
def test_a_damaged_checkpoint_is_passed_over(train, whole, name):
    bgnmt(*train, "--stop-after", 13)
    path = Path("run/checkpoints/step-00000013", name)
    content = bytearray(path.read_bytes())
    content[content.index(b'"step": 13') + 9 if name == "state.json" else -5] ^= 1
    path.write_bytes(content)
    with Path("run/metrics.jsonl").open("a") as file:
        file.write('\0\0\0\0 0.1}\n{"step": 14, "lo')
    log = bgnmt(*train).stderr
    assert "step 13 is damaged" in log and "from step 10" in log
    assert_same_run("run", whole)
    steps = [
        event.step for event in EventAccumulator("run/tensorboard").Reload().Scalars("train/loss")
    ]
    assert steps == [r["step"] for r in metrics("run")] == [r["step"] for r in metrics(whole)]


def test_a_kill_during_a_save(train, whole):
    setup = """
import os, signal
from bgnmt import storage

def die_in_the_third_save(draft, checksums=storage.checksums):
    if "step-00000003" in draft.name:
        os.kill(os.getpid(), signal.SIGKILL)
    return checksums(draft)

storage.checksums = die_in_the_third_save
"""
    finish(Forked(*train, "--set", "train.save_minutes=1e-9", setup=setup), status=-9)
    assert list(Path("run").rglob("*.draft"))
    assert "from step 2" in bgnmt(*train).stderr
    assert_same_run("run", whole)
    assert not list(Path("run").rglob("*.draft"))
    assert len(Run(Path("run")).checkpoints.steps()) == 5


def test_a_save_first_makes_the_room_that_it_would_have_made_afterwards(train, monkeypatch):
    from safetensors import torch as files

    def room_for_two(tensors, path, save=files.save_file):
        if len(Run(Path("run")).checkpoints.steps()) == 2 and "step-" in str(path):
            raise OSError(28, "No space left on device")
        save(tensors, path)

    monkeypatch.setattr(files, "save_file", room_for_two)
    bgnmt(*train, "--set", "train.keep_checkpoints=2")
    assert Run(Path("run")).checkpoints.steps() == [15, 20]
