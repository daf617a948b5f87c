"""What the tests share: running commands, and making small corpora and models."""

import json
import os
import socket
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import torch
from click.testing import CliRunner
from forked import Forked

from bgnmt.cli import main
from bgnmt.corpora.sample import sample_pairs
from bgnmt.model.transformer import Transformer
from bgnmt.recipe import Recipe, load_settings, overlay
from bgnmt.runs.run import Run

REPO = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
ENVIRONMENT = {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}

# Neither 2 nor 3 ranks divide every tensor of this model, and an epoch takes about 12 updates.
MICRO = {
    "tokenizer.vocab_size": 500,
    "data.context": 64,
    "data.shard_pairs": 60,
    "model.layers": 2,
    "model.width": 20,
    "model.heads": 2,
    "model.feed_forward": 31,
    "model.dropout": 0.1,
    "train.steps": 20,
    "train.batch_tokens": 384,
    "train.warmup": 3,
    "train.validate_every": 5,
    "train.patience": 0,
    "train.log_every": 2,
}
ENDLESS = ["--set", "train.steps=1000000", "--set", "train.validate_every=1000000"]
NO_DROPOUT = ["--set", "model.dropout=0"]

SHAPES = {
    "aligned": ("default", {"model.layers": 4}),
    "prefix": ("default", {"model.attention": "prefix"}),
    "causal": ("portable", {"model.layers_per_block": 1}),
    "reference": ("reference", {"model.tied": False}),
    "encoder-decoder": ("transformer2017", {}),
    "rotary encoder-decoder": ("default", {"model.architecture": "encoder-decoder"}),
}


def options(settings):
    return [
        part for key, value in settings.items() for part in ("--set", f"{key}={json.dumps(value)}")
    ]


def bgnmt(*arguments, fails=False):
    """Run a command in this process. A failure must be a message, not a traceback."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert (result.exit_code != 0) == fails, result.output
    return result


def refusal(*arguments):
    result = bgnmt(*arguments, fails=True)
    assert result.stdout == ""
    return result.stderr


def start(*command, env=None, **more):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    environment = os.environ | ENVIRONMENT | (env or {})
    return subprocess.Popen(list(map(str, command)), env=environment, text=True, **streams | more)


def finish(process, status=0, timeout=300):
    try:
        out, err = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert status is None or process.returncode == status, f"{out}\n{err}"
    return out, err


def shell(*command, **more):
    return finish(start(*command, **more))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def start_ranks(count, *arguments, program=None, setup="", env=None):
    """Start `bgnmt train`, or a `program`, as several ranks. `setup` is for `Forked`."""
    shared = {"WORLD_SIZE": str(count), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    shared |= {"GLOO_SOCKET_IFNAME": "lo"} | (env or {})
    each = [shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(count)]
    if program:
        return [start(*program, *arguments, env=env) for env in each]
    return [Forked("train", *arguments, env=env, setup=setup) for env in each]


def on_ranks(count, *arguments, **more):
    """Train on real ranks, and return rank 0's log."""
    processes = start_ranks(count, *arguments, **more)
    try:
        return [finish(process) for process in processes][0][1]  # noqa: RUF015
    finally:
        for process in processes:
            process.kill()


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return result


@cache
def pairs_of(split):
    return sample_pairs()[split]


def write_lines(path, lines):
    Path(path).write_bytes("".join(f"{line}\n" for line in lines).encode())
    return Path(path)


def write_corpus(stem, pairs):
    return [
        write_lines(f"{stem}.{side}", [pair[n] for pair in pairs])
        for n, side in enumerate(["bg", "en"])
    ]


def sample_corpus(stem, count, split="train"):
    return write_corpus(stem, pairs_of(split)[:count])


def random_model(shape, vocab_size=40, changes=None):
    name, own = SHAPES[shape]
    settings = overlay(load_settings(name), MICRO | {"model.dropout": 0} | own | (changes or {}))
    settings["model.feed_forward_dropout"] = 0
    recipe = Recipe.resolve(settings)
    torch.manual_seed(0)
    model = Transformer(recipe, vocab_size)
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.2 * torch.randn_like(weight)  # so that gains and biases matter too
    return model, recipe


def metrics(run):
    return [json.loads(line) for line in (Path(run) / "metrics.jsonl").read_text().splitlines()]


def wait_until_training(run="run"):
    path = Path(run, "metrics.jsonl")
    wait_for(lambda: path.exists() and path.stat().st_size)


def last_state(run):
    return Run(Path(run)).checkpoints.newest_whole()


def assert_same_run(one, other, tolerance=0.0):
    """Compare the last checkpoints' weights, moments and averages."""
    a, b = (Run(Path(run)).checkpoints for run in (one, other))
    step = a.steps()[-1]
    assert b.steps()[-1] == step
    kinds = [path.stem for path in a.path(step).glob("*.safetensors")]
    assert {"weights", "momentum", "variance"} <= set(kinds)
    for kind in kinds:
        torch.testing.assert_close(
            a.tensors(step, kind), b.tensors(step, kind), atol=tolerance, rtol=0
        )
