import math
import random
from functools import partial
from pathlib import Path

import pytest
import torch
from engines import (
    BRIEF,
    HUGGING_FACE,
    PEAK,
    TUTORIAL,
    command_for,
    scheduled,
    start_engine,
)
from helpers import (
    assert_same_run,
    bgnmt,
    metrics,
    options,
    write_corpus,
)

from bgnmt import Translator
from bgnmt.recipe import load_settings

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


@pytest.mark.parametrize(
    ("peak", "changes"),
    [(1e-3, {}), (2e-3, {"train.learning_rate": 2e-3, "train.final_rate_ratio": 0.05})],
    ids=["shipped", "as published"],
)
def test_the_engine_applies_the_reference_schedule_at_each_boundary(data, peak, changes):
    train = {k: v for k, v in load_settings("reference").items() if k.startswith("train.")}
    engine, part = start_engine(data, **train | changes | {"model.attention": "causal"})
    assert type(engine.deepspeed.lr_scheduler).__name__ == "WarmupCosineLR"
    expected = {
        1501: peak / 2,
        3001: peak,
        103_000: (peak + 1e-4) / 2,
        203_000: 1e-4,
        250_000: 1e-4,
    }
    for updates, rate in expected.items():
        engine.restore(partial(engine.gather, device=torch.device("cpu")), updates)
        assert engine.update(0, part).rate == pytest.approx(rate, rel=1e-6)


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
