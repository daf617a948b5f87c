"""Recomputing, compiling, and what a run does when the compiled model is wrong or fails."""

import copy
from itertools import accumulate

import pytest
import torch
from helpers import (
    NO_DROPOUT,
    assert_same_run,
    bgnmt,
    on_ranks,
    random_model,
    refusal,
)
from models import PAIRS, batch_of, loss_and_gradients
from torch.multiprocessing.reductions import StorageWeakRef

from bgnmt.training.acceleration import run_in_parts
from bgnmt.training.plan import Plan

COMPILED = ["--set", "train.compile=true"]


@pytest.fixture
def compile_with(monkeypatch):
    """Use another backend for `torch.compile`. Return the list of the graphs that it gets."""

    def install(backend):
        graphs, real = [], torch.compile

        def noting(graph, inputs):
            graphs.append(graph)
            return backend(graph, inputs)

        monkeypatch.setattr(
            torch, "compile", lambda f, mode=None, **more: real(f, backend=noting, **more)
        )
        return graphs

    return install


def as_traced(graph, inputs):
    return graph


def with_a_wrong_gradient(graph, inputs):
    """The loss stays right. Half of the gradient through each activation is lost."""
    silu = torch.nn.functional.silu
    for node in graph.graph.find_nodes(op="call_function", target=silu):
        node.target = lambda x: (silu(x) + silu(x).detach()) / 2
    graph.recompile()
    return graph


def without_a_compiler(graph, inputs):
    raise FileNotFoundError("cc")


@pytest.mark.parametrize("stage", [2, 3])
def test_activation_checkpointing_changes_nothing(data, stage):
    command = ["train", "--data", data, "--deepspeed_config", f"zero{stage}", "--stop-after", 4]
    command += ["--set", "model.layers_per_block=1"]
    bgnmt(*command, "--run", "plain")
    bgnmt(*command, "--run", "lean", "--set", "train.activation_checkpointing=true")
    assert_same_run("plain", "lean")


@pytest.mark.parametrize(
    ("more", "parts"),
    [
        ([], 1),
        (
            [
                "--set",
                "model.architecture=encoder-decoder",
                "--set",
                "train.micro_batch_tokens=256",
            ],
            1,
        ),
        (["--deepspeed_config", "zero3", "--set", "model.layers_per_block=1"], 3),
    ],
)
def test_a_run_compiles_once_and_is_checked(data, compile_with, more, parts):
    graphs = compile_with(as_traced)
    log = bgnmt("train", "--data", data, "--run", "run", *COMPILED, *more).stderr
    assert "Compiling" in log and "gives the plain model's loss and gradient" in log
    assert len(graphs) == parts


def test_a_wrong_compiled_model_is_not_trained(data, compile_with):
    compile_with(with_a_wrong_gradient)
    command = ["train", "--data", data, *NO_DROPOUT, "--stop-after", 4]
    log = bgnmt(*command, "--run", "checked", *COMPILED).stderr
    assert "compiled model's gradient for" in log and "goes on uncompiled" in log
    bgnmt(*command, "--run", "plain")
    assert_same_run("checked", "plain", tolerance=1e-6)


def test_without_a_compiler_auto_goes_on_and_true_fails(data, compile_with, monkeypatch):
    compile_with(without_a_compiler)
    command = ["train", "--data", data, "--stop-after", 2]
    assert "train.compile=false" in refusal(*command, "--run", "asked", *COMPILED)
    monkeypatch.setattr(Plan, "compiles", lambda *_: True)  # as "auto" does on a GPU
    log = bgnmt(*command, "--run", "auto").stderr
    assert "needs a C compiler" in log and "goes on uncompiled" in log and "Saved at step 2" in log


# Rank 1 alone has a batch that is too large in its third update, or has no compiler.
ON_EACH_RANK = """
import os, torch
from bgnmt.training import loader
compile_, load, is_odd = torch.compile, loader._load, os.environ["RANK"] == "1"

def backend(graph, inputs):
    if is_odd and {has_no_compiler}:
        raise FileNotFoundError("cc")
    return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

def load_oddly(stream, plan, ranks, sizes, update):
    return load(stream, plan, ranks, None if is_odd and update == 2 else sizes, update)

torch.compile = lambda function, mode=None, **more: compile_(function, backend=backend, **more)
loader._load = load_oddly
"""


@pytest.mark.parametrize(("has_no_compiler", "config"), [(False, "zero2"), (True, "zero3")])
def test_ranks_take_the_plain_path_together(data, has_no_compiler, config):
    command = ["--data", data, *NO_DROPOUT, "--stop-after", 5, "--deepspeed_config", config]
    setup = ON_EACH_RANK.format(has_no_compiler=has_no_compiler)
    setup += "from bgnmt.training.plan import Plan; Plan.compiles = lambda *_: True"
    log = on_ranks(2, *command, "--run", "two", setup=setup)
    assert ("goes on uncompiled" in log) == has_no_compiler
    bgnmt("train", *command, "--run", "plain")
    assert_same_run("two", "plain", tolerance=2e-5)


def test_under_zero3_a_blocks_weights_can_be_freed_between_the_passes():
    model, recipe = random_model("causal")
    batch = batch_of(PAIRS, recipe)
    _, expected = loss_and_gradients(copy.deepcopy(model), [batch])
    run_in_parts(model, lambda plain: plain, zero3=True, recompute=False)
    total, _ = model(batch)
    for weight in model.decoder.blocks.parameters():
        gathered = StorageWeakRef(weight.untyped_storage())
        weight.data = weight.data.clone()  # as when ZeRO-3 frees it, and gathers it again
        assert gathered.expired()
    total.backward()
    torch.testing.assert_close({n: w.grad for n, w in model.named_parameters()}, expected)


def test_recomputing_holds_one_layers_activations_at_a_time():
    def peak_bytes(recompute):
        model, recipe = random_model("prefix", changes={"model.layers": 12})
        if recompute:
            run_in_parts(model, lambda plain: plain, zero3=False, recompute=True)
        batch = batch_of(PAIRS * 20, recipe)
        with torch.profiler.profile(profile_memory=True) as profile:
            model(batch)[0].backward()
        events = profile.profiler.kineto_results.events()
        changes = sorted((e.start_ns(), e.nbytes()) for e in events if e.name() == "[memory]")
        return max(accumulate(size for _, size in changes))

    assert peak_bytes(recompute=True) < peak_bytes(recompute=False) / 3
