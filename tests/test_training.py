"""What training computes."""

import json
import math
import random
from pathlib import Path

import pytest
import torch
from helpers import (
    NO_DROPOUT,
    REPO,
    assert_same_run,
    bgnmt,
    last_state,
    metrics,
    on_ranks,
    options,
    pairs_of,
    refusal,
    sample_corpus,
    write_corpus,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from bgnmt import Translator
from bgnmt.data.batch import make_batch
from bgnmt.data.prepared import Prepared
from bgnmt.data.stream import Stream
from bgnmt.model.transformer import Transformer
from bgnmt.recipe import load_settings
from bgnmt.runs.run import Run
from bgnmt.training.ds_config import read_config
from bgnmt.training.loader import load_updates
from bgnmt.training.plan import Plan
from bgnmt.training.ranks import join_ranks

SHORT = [*NO_DROPOUT, "--set", "train.steps=6", "--set", "train.clip_norm=0.5"]


def newton_schulz(matrix):
    x = matrix.T if matrix.shape[0] > matrix.shape[1] else matrix
    x = x / (x.norm() + 1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
    return x.T if matrix.shape[0] > matrix.shape[1] else x


def plain_training(data, recipe):
    """The same updates in plain PyTorch, on one process, one matrix at a time."""
    settings, prepared = recipe.train, Prepared(data)
    torch.manual_seed(settings.seed)
    model = Transformer(recipe, prepared.tokenizer.size)
    momenta = {
        w: torch.zeros_like(w)
        for w in model.parameters()
        if w.dim() == 4 and settings.optimizer == "muon"
    }
    groups = [
        {"params": [weight], "weight_decay": 0 if "gain" in name else settings.weight_decay}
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


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
@pytest.mark.parametrize("stage", [1, 2, 3])
def test_two_ranks_match_one_and_plain_pytorch(data, stage, optimizer):
    """Two ranks take micro-batches of two rows, so their numbers of target tokens all differ."""
    command = ["--data", data, *SHORT, "--set", f"train.optimizer={optimizer}"]
    command += ["--set", "model.layers_per_block=1", "--deepspeed_config", f"zero{stage}"]
    bgnmt("train", *command, "--run", "one")
    on_ranks(2, *command, "--run", "two", "--set", "train.micro_batch_tokens=128")
    assert_same_run("one", "two", tolerance=2e-5)
    for name in ("loss", "gradient_norm", "valid_bleu", "valid_perplexity"):
        assert metrics("two")[-1][name] == pytest.approx(metrics("one")[-1][name], rel=1e-4)
    run = Run(Path("two"))
    for kind, expected in plain_training(data, run.record().recipe).items():
        torch.testing.assert_close(run.checkpoints.tensors(6, kind), expected, atol=2e-5, rtol=0)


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
def test_bf16_trains_resumes_and_consolidates(data, stage):
    config = json.loads((REPO / f"ds_configs/zero{stage}.json").read_text())
    Path("ds.json").write_text(json.dumps(config | {"bf16": {"enabled": True}}))
    command = ["train", "--data", data, "--deepspeed_config", "ds.json"]
    command += options(
        {"train.micro_batch_tokens": 192, "train.learning_rate": 0.02, "train.steps": 10}
    )
    assert "in bf16" in bgnmt(*command, "--run", "whole").stderr
    assert metrics("whole")[-1]["loss"] < metrics("whole")[0]["loss"] - 0.3
    bgnmt(*command, "--run", "parts", "--stop-after", 7)
    bgnmt(*command, "--run", "parts")
    assert_same_run("whole", "parts")
    bgnmt("consolidate", "parts", "--step", 10, "--out", "model")
    assert Translator.load("model").models[0].embedding.dtype == torch.float32


def start_engine(data, stage=2, **changes):
    ranks, prepared = join_ranks("cpu"), Prepared(data)
    from bgnmt.training.engine import Engine

    recipe = prepared.recipe.resolve(prepared.recipe.settings() | changes)
    plan = Plan.of(recipe, prepared.manifest, read_config(f"zero{stage}"), 1, False)
    return Engine(plan, ranks), next(load_updates(prepared, plan, ranks, 0))


@pytest.mark.parametrize(
    ("peak", "changes"),
    [(1e-3, {}), (2e-3, {"train.learning_rate": 2e-3, "train.final_rate_ratio": 0.05})],
    ids=["shipped", "as published"],
)
def test_the_engine_applies_the_reference_schedule_at_each_boundary(data, peak, changes):
    train = {k: v for k, v in load_settings("reference").items() if k.startswith("train.")}
    engine, share = start_engine(data, **train | changes | {"model.attention": "causal"})
    assert type(engine.deepspeed.lr_scheduler).__name__ == "WarmupCosineLR"
    expected = {
        1501: peak / 2,
        3001: peak,
        103_000: (peak + 1e-4) / 2,
        203_000: 1e-4,
        250_000: 1e-4,
    }
    for updates, rate in expected.items():
        engine.set_updates(updates - 1)
        engine.update(0, share.batches, torch.tensor(share.weight))
        assert engine.rate == pytest.approx(rate, rel=1e-6)


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_a_gradient_that_is_not_finite_skips_the_update(data, stage):
    engine, share = start_engine(data, stage)
    engine.set_updates(5)
    engine.deepspeed.optimizer.get_grad_norm_direct = None  # ZeRO's slower norm must go unused

    def snapshot():
        return [engine.gather(kind, torch.device("cpu")) for kind in engine.kinds], engine.rate

    before = snapshot()
    engine.update(5, share.batches, torch.tensor(math.nan))
    assert not engine.applied
    torch.testing.assert_close(snapshot(), before, atol=0, rtol=0)
    engine.update(6, share.batches, torch.tensor(share.weight))
    assert engine.applied and engine.optimizer.updates == 6
    assert all(weight.isfinite().all() for weight in snapshot()[0][0].values())


def test_a_streak_of_skipped_updates_stops_the_run(data):
    settings = {"train.learning_rate": 1e30, "train.steps": 60, "train.warmup": 2}
    command = [
        "train",
        "--data",
        data,
        "--run",
        "run",
        *options(settings | {"train.validate_every": 60}),
    ]
    bgnmt(*command, "--stop-after", 2)
    assert "20 updates were skipped" in refusal(*command)
    assert last_state("run").step == 2
    assert Run(Path("run")).checkpoints.tensors(2, "weights")["embedding"].isfinite().all()


def test_a_collapsed_run_stops_and_says_what_to_change(data):
    settings = {"train.steps": 2000, "train.warmup": 1000, "train.validate_every": 2000}
    settings |= {"train.optimizer": "adamw", "train.learning_rate": 6, "model.norm": "post"}
    message = refusal("train", "--data", data, *NO_DROPOUT, *options(settings))
    assert "loss has collapsed" in message and "--set train.learning_rate=2" in message


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_a_consolidated_model_has_the_engines_loss_and_ties(data, stage):
    bgnmt("train", "--data", data, "--run", "run", *SHORT, "--deepspeed_config", f"zero{stage}")
    bgnmt("consolidate", "run", "--step", 6, "--out", "model")
    model = Translator.load("model").models[0]
    assert model.output is model.embedding
    engine, share = start_engine(data, stage, **{"model.dropout": 0})
    assert torch.nn.functional.linear is torch._C._nn.linear  # ZeRO-3's would not compile
    engine.scatter("weights", Run(Path("run")).checkpoints.tensors(6, "weights"))
    torch.testing.assert_close(model(share.batches[0]), engine.deepspeed(share.batches[0]))


@pytest.mark.parametrize("stage", [2, 3])
def test_activation_checkpointing_changes_nothing(data, stage):
    command = ["train", "--data", data, "--deepspeed_config", f"zero{stage}", "--stop-after", 4]
    command += ["--set", "model.layers_per_block=1"]
    bgnmt(*command, "--run", "plain")
    bgnmt(*command, "--run", "lean", "--set", "train.activation_checkpointing=true")
    assert_same_run("plain", "lean")


def test_metrics_reach_tensorboard(trained):
    board = EventAccumulator(str(trained / "tensorboard")).Reload()
    train = ["loss", "lr", "gradient_norm", "tokens_per_second", "mfu"]
    expected = {f"train/{name}" for name in train} | {"valid/bleu", "valid/perplexity"}
    assert expected <= set(board.Tags()["scalars"])
    assert board.Scalars("train/loss")[-1].value == pytest.approx(metrics(trained)[-1]["loss"])
    text = board.Tensors("valid/samples/text_summary")[-1].tensor_proto.string_val[0].decode()
    assert pairs_of("dev")[0][0] in text


def test_transformer2017_learns_to_copy():
    rng = random.Random(0)
    lines = [" ".join(f"w{rng.randrange(50)}" for _ in range(9)) for _ in range(20_000)]
    settings = {
        **{"tokenizer.kind": "word", "data.filter": False, "data.context": 21, "data.held_out": 50},
        **{"model.layers": 2, "model.width": 64, "model.heads": 4, "model.feed_forward": 256},
        **{"train.batch_tokens": 64 * 21, "train.warmup": 400, "train.steps": 4000},
        **{"train.validate_every": 200, "train.log_every": 1},
    }
    corpus = write_corpus("copy", [(line, line) for line in lines[20:]])
    bgnmt("prepare", "--train", *corpus, "--recipe", "transformer2017", *options(settings))
    run = "runs/transformer2017"
    for step in range(200, 4001, 200):
        bgnmt("train", "--stop-after", step)
        if (copies := Translator.load(run).translate(lines[:20], beam=1)) == lines[:20]:
            break
    assert copies == lines[:20]
    for record in metrics(run):
        step = record["step"]
        assert record["lr"] == pytest.approx(64**-0.5 * min(step**-0.5, step * 400**-1.5))
