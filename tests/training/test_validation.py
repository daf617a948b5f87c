import csv
import json
from pathlib import Path

import pytest
from helpers import (
    MICRO,
    REPO,
    bgnmt,
    metrics,
    options,
    pairs_of,
    sample_corpus,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from bgnmt import Translator
from bgnmt.evaluation.metrics import corpus_scores


def test_each_set_and_direction_has_its_curves_in_tensorboard_and_deepspeeds_monitors():
    sets = [
        "--valid",
        *sample_corpus("dev", 4, "dev"),
        "--valid",
        *sample_corpus("news", 3, "test"),
    ]
    settings = options(MICRO | {"data.both_directions": True, "train.steps": 5})
    bgnmt("prepare", "--train", *sample_corpus("a", 150), *sets, *settings)
    config = json.loads((REPO / "ds_configs/zero2.json").read_text())
    config["csv_monitor"] = {"enabled": True, "output_path": "csv", "job_name": "job"}
    Path("ds.json").write_text(json.dumps(config))
    bgnmt("train", "--run", "run", "--deepspeed_config", "ds.json")

    last, translator = metrics("run")[-1], Translator.load("run")
    assert list(last["sets"]) == ["dev.bg-en", "dev.en-bg", "news.bg-en", "news.en-bg"]
    both = [last["sets"][name]["perplexity"] for name in ("dev.bg-en", "dev.en-bg")]
    assert last["valid_perplexity"] == pytest.approx(sum(both) / 2)
    bulgarian, english = zip(*pairs_of("test")[:3], strict=True)
    found = [t.text for (t,) in translator.n_best(english, 1, beam=1, to="bg", raw=True)]
    backwards = last["sets"]["news.en-bg"]
    assert backwards["chrf"] == pytest.approx(corpus_scores(found, [bulgarian])["chrf"])
    assert backwards["length_ratio"] == len("".join(found)) / len("".join(bulgarian))

    board = EventAccumulator("run/tensorboard").Reload()
    tags = board.Tags()["scalars"]
    assert {"train/loss", "valid/bleu", "valid/length_ratio", "valid-news.en-bg/bleu"} <= set(tags)
    for tag in tags:
        with Path("csv/job", f"{tag.replace('/', '_')}.csv").open() as file:
            rows = [float(cell) for row in list(csv.reader(file))[1:] for cell in row]
        assert rows == pytest.approx([n for e in board.Scalars(tag) for n in (e.step, e.value)])
    text = board.Tensors("settings/text_summary")[0].tensor_proto.string_val[0].decode()
    assert "model.width = 20" in text
    assert b"model.width" in b"".join(board.PluginTagToContent("hparams").values())
