"""Compiling, and what a run does when the compiled model is wrong or cannot be made."""

from functools import partial

import pytest
import torch
from engines import start_engine
from helpers import NO_DROPOUT, assert_same_run, bgnmt, refusal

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
            torch, "compile", lambda f, mode, **more: real(f, backend=noting, **more)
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
        (["--deepspeed_config", "zero3", "--set", "model.layers_per_block=1"], 2),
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


def test_a_batch_of_another_size_runs_uncompiled(data, compile_with):
    graphs = compile_with(as_traced)
    _, loose = start_engine(data)
    engine, fitted = start_engine(data, **{"train.compile": True, "model.dropout": 0})
    engine.compiler.enabled = True
    assert fitted.fits == [True] and loose.batches[0].sizes != fitted.batches[0].sizes
    update = partial(engine.update, 0)
    assert update(fitted).loss == pytest.approx(update(loose).loss) and len(graphs) == 1
