from pathlib import Path

import pytest
from engines import command_for, scheduled
from helpers import (
    refusal,
)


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
