"""DeepSpeed configs as users bring them. These are model-written, in the manner of public ones."""

import copy
import json
import math
from pathlib import Path

import pytest
import torch
from engines import start_engine, write_config
from helpers import assert_same_run, bgnmt, last_state, metrics, options, refusal

from bgnmt.runs.run import Run
from bgnmt.training.ds_config import choose_precision, read_config

AUTO = {"lr": "auto", "betas": "auto", "eps": "auto", "weight_decay": "auto"}
WARMUP = {"warmup_min_lr": "auto", "warmup_max_lr": "auto", "warmup_num_steps": "auto"}
HUGGING_FACE = {
    "fp16": {"enabled": "auto", "loss_scale": 0, "loss_scale_window": 1000, "hysteresis": 2},
    "bf16": {"enabled": "auto"},
    "optimizer": {"type": "AdamW", "params": AUTO},
    "scheduler": {"type": "WarmupDecayLR", "params": WARMUP | {"total_num_steps": "auto"}},
    "zero_optimization": {
        "stage": 3,
        "offload_optimizer": {"device": "none", "pin_memory": True},
        "offload_param": {"device": "none", "pin_memory": True},
        "overlap_comm": True,
        "sub_group_size": 1e9,
        "reduce_bucket_size": "auto",
        "stage3_prefetch_bucket_size": "auto",
        "stage3_param_persistence_threshold": "auto",
        "stage3_gather_16bit_weights_on_model_save": True,
    },
    "gradient_accumulation_steps": "auto",
    "gradient_clipping": "auto",
    "steps_per_print": 2000,
    "train_batch_size": "auto",
    "train_micro_batch_size_per_gpu": "auto",
    "wall_clock_breakdown": False,
}
TUTORIAL = {
    "train_batch_size": 8,
    "gradient_accumulation_steps": 2,
    "gradient_clipping": 0.5,
    "prescale_gradients": False,
    "optimizer": {"type": "Adam", "params": {"lr": 0.003, "betas": [0.8, 0.999], "eps": 1e-7}},
    "scheduler": {"type": "WarmupLR", "params": {"warmup_min_lr": 0.001, "warmup_num_steps": 4}},
    "activation_checkpointing": {"partition_activations": True},
}
BRIEF = options({"train.validate_every": 8, "train.log_every": 1, "train.steps": 8})


def command_for(data, config, run="run"):
    return ["train", "--data", data, "--run", run, "--deepspeed_config", write_config(config)]


def scheduled(kind, **params):
    return {"zero_optimization": {"stage": 2}, "scheduler": {"type": kind, "params": params}}


PEAK = 0.002
ONE_CYCLE = {"cycle_min_lr": 0.001, "cycle_max_lr": 0.005, "cycle_first_step_size": 4}


@pytest.mark.parametrize(
    ("config", "rates"),
    [
        (
            HUGGING_FACE,
            [0, 0, PEAK * math.log(2, 3), PEAK, PEAK, PEAK * 0.8, PEAK * 0.6, PEAK * 0.4],
        ),
        (TUTORIAL, [0.001, 0.001, 0.002, 0.001 + 0.002 * math.log(3, 4), *[0.003] * 4]),
        (scheduled("StepLR", step_size=3, gamma=0.5), [PEAK] * 3 + [PEAK / 2] * 3 + [PEAK / 4] * 2),
        (scheduled("OneCycle", **ONE_CYCLE), [n / 1000 for n in (1, 2, 3, 4, 5, 4, 3, 2)]),
    ],
    ids=["Hugging Face", "tutorial", "torch's scheduler", "OneCycle"],
)
def test_a_config_trains_at_its_rates_and_resumes(data, config, rates):
    assert "Memory: about" in bgnmt(*command_for(data, config), *BRIEF, "--dry-run").stdout
    assert not Path("run").exists()
    bgnmt(*command_for(data, config), *BRIEF)
    assert [record["lr"] for record in metrics("run")] == pytest.approx(rates)
    bgnmt(*command_for(data, config, "parts"), *BRIEF, "--stop-after", 3)
    bgnmt(*command_for(data, config, "parts"), *BRIEF, "--stop-after", 5)
    bgnmt("train", "--run", "parts")
    assert_same_run("run", "parts")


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


def test_a_scheduler_without_a_type_is_the_cosine(data):
    bgnmt(*command_for(data, {"scheduler": {"params": {"warmup_type": "log"}}}), "--stop-after", 1)
    scheduler = Run(Path("run")).record().deepspeed_config["scheduler"]
    assert (scheduler["type"], scheduler["params"]["warmup_type"]) == ("WarmupCosineLR", "log")


def test_a_batch_that_follows_the_ranks_is_kept_on_resuming(data):
    command = command_for(data, {"train_micro_batch_size_per_gpu": 2})
    assert "updates of 512 tokens" in bgnmt(*command, "--dry-run", "--ranks", 4).stdout
    bgnmt(*command, "--stop-after", 1)
    assert "updates of 128 tokens" in bgnmt(*command, "--dry-run", "--ranks", 4).stdout


def test_all_faults_are_named_at_once(data):
    config = {
        "gradient_cliping": 1,
        "train_batch_size": -1,
        "amp": {"enabled": True},
        "zero_optimization": {"stage": 7, "bucket": 1, "offload_param": {"device": "nvme"}},
        "optimizer": {"type": "AdamW", "params": {"lr": -1, "amsgrad": True, "betas": 3}},
        "fp16": {"enabled": True},
        "bf16": {"enabled": True},
        "comet": {"enabled": True},
        "scheduler": {"type": "WarmupLR", "params": {"warmup_steps": 5}},
    }
    message = refusal(*command_for(data, config), "--dry-run")
    named = [
        "gradient_clipping?",
        "train_batch_size",
        "Apex",
        ".stage",
        ".bucket",
        "nvme",
        "amsgrad",
    ]
    named += ["betas", "learning_rate", "both enabled", "pip install comet_ml", "warmup_steps"]
    assert [word for word in named if word not in message] == []
    assert message in refusal(*command_for(data, config)) and not Path("run").exists()


@pytest.mark.parametrize(
    "config",
    [
        {"zero_optimization": {"stage": 2, "reduce_scatter": True, "allgather_bucket_size": 3}},
        {"communication_data_type": "int8"},
        {"optimizer": {"type": "OneBitAdam"}},
        {"scheduler": {"type": "ReduceLROnPlateau"}},
        {"scheduler": 5},
        {"bf16": True},
        scheduled("OneCycleLR", max_lr=0.01, epochs=1, steps_per_epoch=10),
        {"optimizer": {"type": "AdamW", "params": "auto"}},
    ],
)
def test_what_would_not_train_is_refused_by_a_dry_run(data, config):
    assert "DeepSpeed" in refusal(*command_for(data, config), "--dry-run")


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (HUGGING_FACE, ["bf16", "fp16", "fp32"]),
        ({}, ["bf16", "fp32", "fp32"]),
        ({"fp16": {"enabled": True}}, ["fp16"] * 3),
        ({"fp16": {"enabled": "auto"}, "bf16": {"enabled": "false"}}, ["fp16", "fp16", "fp32"]),
    ],
)
def test_precision_follows_the_device(config, expected):
    devices = [("bf16", "fp16", "fp32"), ("fp16", "fp32"), ("fp32",)]
    assert [choose_precision(config, fast) for fast in devices] == expected
    on_cpu_with_bf16 = choose_precision(config, ("bf16", "fp32"))
    assert on_cpu_with_bf16 == (expected[0] if expected[0] == "bf16" else expected[2])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_editors_save_it(encoding):
    text = '{\r\n  // for a T4\r\n  "bfloat16": {"enabled": false,},\r\n}'
    Path("ds.json").write_bytes(text.encode(encoding))
    assert read_config("ds.json") == {"bf16": {"enabled": False}}


def torch_lion(parameters, lr, betas, weight_decay):
    class Lion(torch.optim.Optimizer):
        @torch.no_grad()
        def step(self):
            for w in self.param_groups[0]["params"]:
                mean = self.state[w].get("mean", 0)
                w -= lr * (torch.sign(betas[0] * mean + (1 - betas[0]) * w.grad) + weight_decay * w)
                self.state[w]["mean"] = betas[1] * mean + (1 - betas[1]) * w.grad

    return Lion(parameters, {})


def torch_lamb(parameters, lr, betas, weight_decay, max_coeff):
    class Lamb(torch.optim.AdamW):
        @torch.no_grad()
        def step(self):
            before = {w: w.clone() for w in self.param_groups[0]["params"]}
            super().step()  # at rate 1, its change is Lamb's direction
            for w, old in before.items():
                w.copy_(
                    old - lr * (old.norm() / (old - w).norm()).clamp(0.01, max_coeff) * (old - w)
                )

    return Lamb(parameters, 1, betas, weight_decay=weight_decay)


@pytest.mark.parametrize(
    ("name", "params", "theirs"),
    [
        ("Adam", {"betas": [0.8, 0.9], "adam_w_mode": False}, torch.optim.Adam),
        ("Adam", {"betas": [0.8, 0.9]}, torch.optim.AdamW),
        ("SGD", {"momentum": 0.5}, torch.optim.SGD),
        ("SGD", {"momentum": 0.5, "nesterov": True}, torch.optim.SGD),
        ("Adagrad", {}, torch.optim.Adagrad),
        ("Lion", {"betas": [0.8, 0.9]}, torch_lion),
        ("Lamb", {"betas": [0.8, 0.9], "max_coeff": 0.05}, torch_lamb),
    ],
)
def test_each_optimizer_does_what_its_entry_says(data, name, params, theirs):
    params = params | {"lr": 0.01, "weight_decay": 0.1}
    config = scheduled("ConstantLR", factor=1) | {"optimizer": {"type": name, "params": params}}
    bgnmt(*command_for(data, config), "--stop-after", 1)
    record = Run(Path("run")).record()
    settings = record.recipe.settings() | {"train.clip_norm": 0, "model.dropout": 0}
    engine, part = start_engine(data, record.deepspeed_file, **settings)
    embedding = engine.gather("weights", torch.device("cpu"))["embedding"]
    optimizer = theirs([embedding], **{k: v for k, v in params.items() if k != "adam_w_mode"})
    for step in range(3):
        gradients = engine._try_update(part).gradients
        ((_, gradient),) = [item for item in gradients.items() if "embedding" in item[0].shapes]
        embedding.grad = gradient[: embedding.numel()].view_as(embedding)
        optimizer.step()
        engine.update(step, part)
    torch.testing.assert_close(engine.gather("weights", embedding.device)["embedding"], embedding)


def test_a_monitor_gets_the_validation_scores(data):
    monitor = {"csv_monitor": {"enabled": True, "output_path": "csv", "job_name": "job"}}
    bgnmt(*command_for(data, monitor), *BRIEF)
    (scores,) = Path("csv/job").glob("valid*bleu.csv")
    assert scores.read_text().split()[-1].startswith("8,") and last_state("run").step == 8
