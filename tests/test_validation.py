"""Watching a run: several validation sets, both directions, and what a fine-tune forgets."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import torch
from helpers import (
    MICRO,
    REPO,
    bgnmt,
    metrics,
    options,
    pairs_of,
    refusal,
    sample_corpus,
    write_corpus,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from bgnmt import Translator
from bgnmt.evaluation.metrics import corpus_scores
from bgnmt.model.folder import ModelFolder
from bgnmt.runs.run import Run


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


def test_fine_tuning_learns_sixty_pairs_and_shows_what_it_forgets(trained, data):
    assert "--tokenizer-from" in refusal("train", "--data", data, "--init-from", trained)
    pairs = [(source, f"{target[:-1]}?") for source, target in pairs_of("test")[:60]]
    bgnmt("prepare", "--train", *write_corpus("new", pairs), "--tokenizer-from", trained)
    assert "add --init-from" in refusal("train")
    assert "add --init-from" in bgnmt("train", "--set", "train.epochs=2", "--dry-run").stderr
    tune, run = ["train", "--init-from", trained], Path("runs/tiny-tuned")
    assert "model.layers is 2, not 3" in refusal(*tune, "--set", "model.layers=3")

    bgnmt(*tune, "--stop-after", 1)
    start = Run(run).checkpoints.tensors(1, "weights")
    torch.testing.assert_close(start, ModelFolder(trained).weights(), atol=0, rtol=0)
    log = bgnmt("train", "--run", run).stderr
    translations = Translator.load(run).translate([source for source, _ in pairs])
    assert sum(line.endswith("?") for line in translations) >= 55

    first, last = (metrics(run)[n]["sets"]["parent-dev"]["bleu"] for n in (0, -1))
    assert [m["step"] for m in metrics(run)][:2] == [0, 1]
    assert first == pytest.approx(ModelFolder(trained).config.origin.validation["bleu"])
    assert last < first - 5
    assert f"On parent-dev, BLEU went from {first:.2f} to {last:.2f}." in log
    sources = [pairs_of(split)[0][0] for split in ("train", "dev")] + [s for s, _ in pairs[:9]]
    assert ModelFolder(run).count_seen(sources[:2]) == 1 < ModelFolder(run).count_seen(sources[2:])


def test_a_fine_tune_that_only_gets_worse_says_so_and_keeps_its_start(trained):
    bgnmt("consolidate", trained, "--out", "model")
    swapped = [(source, "No.") for source, _ in pairs_of("test")[:30]]
    texts = ["--train", *write_corpus("bad", swapped), "--valid", *sample_corpus("v", 8, "dev")]
    bgnmt("prepare", *texts, "--tokenizer-from", "model", "--set", "data.filter=false")
    settings = {"train.learning_rate": 0.05, "train.steps": 8, "train.validate_every": 8}
    log = bgnmt("train", "--init-from", "model", "--run", "run", *options(settings)).stderr
    assert "best so far" not in log and "No step has beaten the model that it began with" in log
    assert "does not come with its validation text" in log
    torch.testing.assert_close(*(ModelFolder(Path(f)).weights() for f in ("run", "model")))


def test_the_validation_text_of_a_format_1_parent_is_found_and_not_trained_on():
    shutil.copytree(REPO / "tests/fixtures/v1/data", "data/prepared")
    sides = (Path(f"data/prepared/valid.{side}.txt").read_text() for side in ("source", "target"))
    old = list(zip(*(side.splitlines() for side in sides), strict=True))
    model = REPO / "tests/fixtures/v1/model"
    texts = ["--train", *write_corpus("new", old[:3] + pairs_of("test")[:20])]
    texts += ["--valid", *write_corpus("v", pairs_of("test")[20:22])]
    bgnmt("prepare", *texts, "--tokenizer-from", model, "--out", "mine")
    log = bgnmt("train", "--data", "mine", "--init-from", model, "--run", "run", "--stop-after", 1)
    assert "parent-valid leaves out 3 pairs" in log.stderr
    assert list(metrics("run")[0]["sets"]) == ["v", "parent-valid"]
