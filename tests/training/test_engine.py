"""What an update computes, however it is spread over ranks."""

import math
from pathlib import Path

import pytest
import torch
from engines import (
    SHORT,
    run_on_ranks,
    start_engine,
    write_config,
)
from helpers import (
    NO_DROPOUT,
    assert_same_run,
    bgnmt,
    last_state,
    metrics,
    on_ranks,
    options,
    sample_corpus,
    write_corpus,
)

from bgnmt import Translator
from bgnmt.data.batch import make_batch
from bgnmt.data.prepared import Prepared
from bgnmt.data.stream import Stream
from bgnmt.model.transformer import Transformer, blocks_of
from bgnmt.runs.run import Run
from bgnmt.training.corpus_start import corpus_start
from bgnmt.training.ds_config import read_config
from bgnmt.training.muon import STEEP_ITERATIONS


def newton_schulz(matrix):
    x = matrix.T if matrix.shape[0] > matrix.shape[1] else matrix
    x = x / (x @ x.T).norm().sqrt()
    for a, b, c in STEEP_ITERATIONS:
        gram = x @ x.T
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x.T if matrix.shape[0] > matrix.shape[1] else x


def is_decayed(name):
    return not name.endswith(("gain", "gains", "shifts", "bias"))


def plain_training(data, recipe):
    """The same updates in plain PyTorch, on one process, one matrix at a time."""
    settings, prepared = recipe.train, Prepared(data)
    torch.manual_seed(settings.seed)
    model = Transformer(recipe, prepared.tokenizer.size)
    for block in blocks_of(model):
        block.start_as_copier()
    model.load_state_dict(corpus_start(prepared, recipe), strict=False)
    momenta = {
        w: torch.zeros_like(w)
        for w in model.parameters()
        if w.dim() == 4 and settings.optimizer == "muon"
    }
    groups = [
        {"params": [weight], "weight_decay": settings.weight_decay if is_decayed(name) else 0}
        for name, weight in model.named_parameters()
        if weight not in momenta
    ]
    adamw = torch.optim.AdamW(groups, betas=(settings.beta1, settings.beta2))
    average = {name: weight.detach().clone() for name, weight in model.named_parameters()}
    cosine = [0.05 + 0.95 * (1 + math.cos(math.pi * n / 3)) / 2 for n in (1, 2)]
    for step, ratio in enumerate([0, 0, 1 / 3, 2 / 3, *cosine]):
        batch = make_batch(
            Stream(prepared, settings.seed).rows(6 * step, 6 * step + 6), recipe.model
        )
        model.zero_grad()
        (model(batch)[0] / batch.weights.sum()).backward()
        assert torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5) > 0.5
        for group in adamw.param_groups:
            group["lr"] = ratio * settings.learning_rate
        adamw.step()
        rate = ratio * settings.muon_learning_rate
        with torch.no_grad():
            for weight, momentum in momenta.items():
                momentum.mul_(0.95).add_(weight.grad)
                directions = (weight.grad + 0.95 * momentum).flatten(0, 1)
                for matrix, direction in zip(weight.flatten(0, 1), directions, strict=True):
                    matrix *= 1 - rate * settings.muon_weight_decay
                    matrix -= (
                        rate * max(1, len(matrix) / len(matrix.T)) ** 0.5 * newton_schulz(direction)
                    )
            for name, weight in model.named_parameters():
                average[name].lerp_(weight, 20 / (step + 20))
    return {"weights": model.state_dict(), "average": average}


LEAN = ["--set", "model.layers_per_block=1"]
OFFLOAD = {"offload_optimizer": {"device": "cpu", "pin_memory": True}}
# What each ZeRO table must train alike, and with which optimizer.
SPREADS = {
    "0": ({"stage": 0}, "muon"),
    "1": ({"stage": 1}, "muon"),
    "2": ({"stage": 2}, "muon"),
    "3": ({"stage": 3}, "muon"),
    "2 adamw": ({"stage": 2}, "adamw"),
    "3 adamw": ({"stage": 3}, "adamw"),
    "2 reordered": ({"stage": 2, "round_robin_gradients": True, "overlap_comm": True}, "muon"),
    "3 sub-groups": ({"stage": 3, "sub_group_size": 0}, "muon"),
    "1 offloaded": ({"stage": 1, "cpu_offload": True}, "adamw"),
    "2 offloaded": ({"stage": 2, **OFFLOAD}, "muon"),
    "3 offloaded": ({"stage": 3, **OFFLOAD, "offload_param": {"device": "cpu"}}, "muon"),
    "2 lamb": ({"stage": 2}, "lamb"),
}
HALVES = [(precision, stage) for precision in ("bf16", "fp16") for stage in range(4)]


def spread_command(data, name, folder):
    zero, optimizer = SPREADS[name]
    config = write_config({"zero_optimization": zero}, folder / f"{name}.json")
    command = ["train", "--data", data, *SHORT, *LEAN, "--set", f"train.optimizer={optimizer}"]
    return [*command, "--deepspeed_config", config]


def half_command(data, precision, stage, folder):
    config = read_config("zero2") | {"zero_optimization": {"stage": stage}}
    config[precision] = {"enabled": True}
    if precision == "fp16":  # so that the scale both falls and rises within the run
        config["fp16"] |= {"initial_scale_power": 26, "loss_scale_window": 2}
    path = write_config(config, folder / f"{precision}-{stage}.json")
    command = ["train", "--data", data, *SHORT, "--deepspeed_config", path]
    return [*command, *options({"train.micro_batch_tokens": 128, "train.log_every": 1})]


@pytest.fixture(scope="module")
def on_two_ranks(data, tmp_path_factory):
    """The first four updates of each run below, by one pair of ranks.

    They take micro-batches of two rows, so their numbers of target tokens all differ.
    """
    folder = tmp_path_factory.mktemp("two")
    small = ["--set", "train.micro_batch_tokens=128"]
    commands = {name: [*spread_command(data, name, folder), *small] for name in SPREADS}
    commands |= {f"{p}-{stage}": half_command(data, p, stage, folder) for p, stage in HALVES}
    run_on_ranks(
        2, [[*c, "--run", folder / name, "--stop-after", 4] for name, c in commands.items()]
    )
    return folder


@pytest.mark.xdist_group("two ranks")
@pytest.mark.parametrize("name", SPREADS)
def test_two_ranks_and_then_one_match_one_and_plain_pytorch(data, on_two_ranks, name, tmp_path):
    command, two = spread_command(data, name, tmp_path), on_two_ranks / name
    bgnmt(*command, "--run", "one")
    assert "from step 4" in bgnmt(*command, "--run", two).stderr
    assert_same_run("one", two, tolerance=2e-5)
    for ours, theirs in zip(metrics("one"), metrics(two), strict=True):
        for key in ours.keys() & {"loss", "lr", "gradient_norm", "valid_perplexity"}:
            assert theirs[key] == pytest.approx(ours[key], rel=1e-4)
    run = Run(two)
    if SPREADS[name][1] != "lamb":
        for kind, expected in plain_training(data, run.record().recipe).items():
            actual = run.checkpoints.tensors(6, kind)
            torch.testing.assert_close(actual, expected, atol=2e-5, rtol=0)


@pytest.mark.xdist_group("two ranks")
@pytest.mark.parametrize(("precision", "stage"), HALVES)
def test_half_precision_follows_fp32_and_resumes(data, on_two_ranks, precision, stage, tmp_path):
    command, two = (
        half_command(data, precision, stage, tmp_path),
        on_two_ranks / f"{precision}-{stage}",
    )
    bgnmt(*command, "--run", "whole")
    bgnmt(*command, "--run", "parts", "--stop-after", 3)
    bgnmt(*command, "--run", "parts")
    assert_same_run("whole", "parts")
    bgnmt(*command, "--run", two)
    assert last_state(two).updates == last_state("whole").updates == 6  # overflows cost no batch

    bgnmt("train", "--data", data, *SHORT, "--set", "train.log_every=1", "--run", "exact")
    for run in ("whole", two):
        for key in ("loss", "gradient_norm"):
            half, exact = ([record[key] for record in metrics(r)] for r in (run, "exact"))
            assert half == pytest.approx(exact, rel=0.05) and half != pytest.approx(exact, rel=1e-6)
    if precision == "fp16":
        assert Run(two).checkpoints.tensors(6, "loss_scale")["cur_scale"] < 2**26


@pytest.mark.parametrize("stage", range(4))
@pytest.mark.parametrize(
    ("precision", "dtype"),
    [("fp32", torch.float32), ("bf16", torch.bfloat16), ("fp16", torch.float16)],
)
def test_the_model_computes_in_its_precision_and_skips_a_bad_gradient(
    data, stage, precision, dtype
):
    config = {"zero_optimization": {"stage": stage}, "fp16": {"enabled": precision == "fp16"}}
    engine, part = start_engine(data, config | {"bf16": {"enabled": precision == "bf16"}})
    seen = []
    engine.model.decoder.register_forward_hook(lambda *call: seen.append(call[-1].dtype))
    for step in range(3):
        assert engine.update(step, part).applied
    assert set(seen) == {dtype}

    def snapshot():
        rate = engine.optimizer.param_groups[0]["lr"]
        return [engine.gather(kind, torch.device("cpu")) for kind in engine.kinds], rate

    before = snapshot()
    assert not engine.update(3, part._replace(weight=math.nan)).applied
    torch.testing.assert_close(snapshot(), before, atol=0, rtol=0)
    assert engine.update(4, part).applied and engine.optimizer.updates == 4
    assert all(weight.isfinite().all() for weight in snapshot()[0][0].values())


def test_dropout_begins_after_its_epochs_in_a_resumed_run_too(data):
    epochs = 2.5 * 6 / Prepared(data).manifest.rows  # within the third update
    late = options({"model.dropout": 0.3, "train.r_drop": 0, "train.dropout_after": epochs})
    command = ["train", "--data", data, *options({"train.steps": 6, "train.log_every": 1}), "--run"]
    bgnmt(*command, "never", *NO_DROPOUT)
    bgnmt(*command, "late", *late)
    bgnmt(*command, "resumed", *late, "--stop-after", 2)
    bgnmt(*command, "resumed", *late)
    pairs = zip(metrics("never"), metrics("late"), strict=True)
    assert [one["loss"] == other["loss"] for one, other in pairs] == [True] * 3 + [False] * 3
    assert_same_run("late", "resumed")


def test_a_run_changes_its_precision_and_stage(data):
    command = ["train", "--data", data, "--run", "run", *SHORT]
    bgnmt(*command, "--stop-after", 3)
    fp16 = write_config({"fp16": {"enabled": True}})
    assert "ZeRO-0 in fp16" in bgnmt(*command, "--deepspeed_config", fp16, "--stop-after", 5).stderr
    bgnmt(*command, "--deepspeed_config", "zero3")
    assert last_state("run").updates == 6


def test_short_and_long_targets_on_one_shard_and_more_ranks_than_rows():
    pairs = [(f"Дума {n}", " ".join(["word"] * (2, 20)[n % 2])) for n in range(16)]
    settings = {"tokenizer.kind": "word", "data.filter": False, "data.context": 26}
    texts = ["--train", *write_corpus("a", pairs), "--valid", *sample_corpus("v", 1, "dev")]
    bgnmt("prepare", *texts, "--recipe", "tiny", *options(settings))
    command = options({"train.steps": 8, "train.batch_tokens": 52, "train.validate_every": 8})
    bgnmt("train", *command, "--run", "one")
    assert "2 rows for 3 ranks" in on_ranks(3, *command, "--run", "three")
    assert_same_run("one", "three", tolerance=1e-4)


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_a_consolidated_model_has_the_engines_loss_and_ties(data, stage):
    bgnmt("train", "--data", data, "--run", "run", *SHORT, "--deepspeed_config", f"zero{stage}")
    bgnmt("consolidate", "run", "--step", 6, "--out", "model")
    model = Translator.load("model").models[0]
    assert model.output is model.embedding
    weights = Run(Path("run")).checkpoints.tensors(6, "weights")
    engine, part = start_engine(data, read_config(f"zero{stage}"), weights, **{"model.dropout": 0})
    assert torch.nn.functional.linear is torch._C._nn.linear  # ZeRO-3's would not compile
    torch.testing.assert_close(model(part.batches[0]), engine.deepspeed(part.batches[0]))


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_resuming_on_other_ranks_and_stages(data, optimizer):
    command = ["--data", data, *NO_DROPOUT, "--set", f"train.optimizer={optimizer}", "--run"]
    bgnmt("train", *command, "whole")
    on_ranks(2, *command, "run", "--stop-after", 4)
    on_ranks(3, *command, "run", "--stop-after", 9, "--deepspeed_config", "zero3")
    on_ranks(3, *command, "run", "--stop-after", 14, "--deepspeed_config", "zero1")
    bgnmt("train", *command, "run")
    assert_same_run("run", "whole", tolerance=2e-4)
    assert metrics("run")[-1]["lr"] == metrics("whole")[-1]["lr"]
