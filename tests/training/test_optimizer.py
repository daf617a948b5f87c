from pathlib import Path

import pytest
import torch
from engines import command_for, scheduled, start_engine
from helpers import (
    bgnmt,
)

from bgnmt.runs.run import Run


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
