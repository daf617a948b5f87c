import math

import pytest
from helpers import (
    metrics,
    pairs_of,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from bgnmt.runs.metrics import Metrics, read_metrics, scalars
from bgnmt.runs.run import Run


def test_metrics_reach_tensorboard(trained):
    board = EventAccumulator(str(trained / "tensorboard")).Reload()
    train = ["loss", "lr", "gradient_norm", "tokens_per_second", "mfu"]
    expected = {f"train/{name}" for name in train} | {"valid/bleu", "valid/perplexity"}
    assert expected <= set(board.Tags()["scalars"])
    assert board.Scalars("train/loss")[-1].value == pytest.approx(metrics(trained)[-1]["loss"])
    text = board.Tensors("valid/samples/text_summary")[-1].tensor_proto.string_val[0].decode()
    assert pairs_of("dev")[0][0] in text


def test_resuming_forgets_later_and_damaged_entries(tmp_path):
    run = Run(tmp_path)
    writer = Metrics(run)
    writer.write({"step": 1, "loss": 2.0, "gradient_norm": math.inf})
    writer.write({"step": 2, "loss": 1.0})
    with run.metrics.open("a") as file:
        file.write('{"step": 3, "lo')
    assert [entry["step"] for entry in read_metrics(run.metrics)] == [1, 2]
    Metrics(run).start(1, {"train.seed": 1})
    (entry,) = read_metrics(run.metrics)
    assert scalars(entry) == [("train/loss", 2.0, 1)] and "gradient_norm" not in entry
