"""What only a GPU can show. The other tests hide it, so these run commands in new processes."""

import json
from pathlib import Path

import pytest
from engines import run_on_ranks, write_config
from helpers import NO_DROPOUT, bgnmt, metrics, options, pairs_of, shell, write_lines

from bgnmt.training.ds_config import read_config

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(1800), pytest.mark.xdist_group("gpu")]

# Heads of 32, so that FlexAttention is used.
SHAPE = options({"model.width": 64, "model.feed_forward": 96, "train.log_every": 1})
TOLERANCE = {"fp32": 0.01, "fp16": 0.05, "bf16": 0.05}
AGREES = "gives the plain model's loss and gradient"


def curve(run):
    return [record[name] for record in metrics(run) for name in ("loss", "gradient_norm")][:24]


def config_for(stage, precision, **more):
    config = read_config("zero2") | {"zero_optimization": {"stage": stage, **more}}
    return write_config(
        config | {name: {"enabled": name == precision} for name in ("bf16", "fp16")}
    )


@pytest.mark.parametrize("precision", TOLERANCE)
@pytest.mark.parametrize("stage", range(4))
def test_compiled_and_resumed_training_follows_the_cpus(gpus, data, stage, precision):
    train = ["train", "--data", data, *SHAPE, *NO_DROPOUT]
    bgnmt(*train, "--run", "cpu")
    train += ["--run", "gpu", "--deepspeed_config", config_for(stage, precision)]
    log = run_on_ranks(min(2, gpus.count), [[*train, "--stop-after", 7]], env=gpus.shown)
    log += run_on_ranks(1, [train], env=gpus.shown)
    assert (
        log.count(AGREES) == log.count(f"in {precision} on") == 2 and "Muon runs without" not in log
    )
    assert curve("gpu") == pytest.approx(curve("cpu"), rel=TOLERANCE[precision])


@pytest.mark.parametrize(
    "changes",
    [
        {"model.architecture": "encoder-decoder"},
        {"train.activation_checkpointing": True},
        {"train.micro_batch_tokens": 128},
    ],
    ids=str,
)
def test_other_compiled_shapes_follow_the_cpu_when_offloaded(gpus, data, changes):
    train = ["train", "--data", data, *SHAPE, *NO_DROPOUT, *options(changes)]
    bgnmt(*train, "--run", "cpu")
    config = config_for(2, "fp16", offload_optimizer={"device": "cpu"})
    log = run_on_ranks(1, [[*train, "--run", "gpu", "--deepspeed_config", config]], env=gpus.shown)
    assert AGREES in log and curve("gpu") == pytest.approx(curve("cpu"), rel=0.05)


def test_compiled_dropout_follows_the_step_and_resumes(gpus, data):
    train = ["train", "--data", data, *SHAPE, "--set", "model.dropout=0.4"]
    commands = [[*train, "--run", "whole"], [*train, "--run", "parts", "--stop-after", 7]]
    commands += [[*train, "--run", "parts"], [*train[:-2], *NO_DROPOUT, "--run", "none"]]
    run_on_ranks(1, commands, env=gpus.shown)
    assert curve("parts") == pytest.approx(curve("whole"), rel=0.01)
    assert curve("none") != pytest.approx(curve("whole"), rel=0.01)


@pytest.mark.parametrize("beam", [1, 4])
def test_search_gives_the_cpus_translations(gpus, trained, translator, beam):
    sources = [source for source, _ in pairs_of("test")[:50]]
    command = ["bgnmt", "translate", trained, "-i", write_lines("in", sources), "--beam", beam]
    out, _ = shell(*command, "--device", "cuda", env=gpus.shown)
    assert out.splitlines() == translator.translate(sources, beam=beam)


def test_the_doctor_finds_nothing_wrong(gpus):
    out, _ = shell("bgnmt", "doctor", "--json", "--device", "cuda", env=gpus.shown)
    assert {check["status"] for check in json.loads(out)["checks"]} == {"ok"}
    assert not list(Path().iterdir())
