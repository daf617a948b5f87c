"""The run folder: what must not be lost from it, and the models that are made from it."""

import json
import os
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
import torch
from helpers import (
    bgnmt,
    options,
    pairs_of,
    refusal,
    sample_corpus,
    write_lines,
)

from bgnmt import Translator
from bgnmt.model.folder import ModelFolder
from bgnmt.runs.run import Run
from bgnmt.storage import checksums


def cut(path):
    path = Path(path)
    path.write_bytes(path.read_bytes()[:-40])


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def test_a_run_never_starts_afresh_in_silence(train):
    bgnmt(*train, "--stop-after", 3)
    Path("run/checkpoints/step-00000003/weights.safetensors").unlink()
    assert "Every checkpoint" in refusal(*train)
    shutil.rmtree("run/checkpoints")
    assert "lost its checkpoints" in refusal(*train)
    assert "lost its checkpoints" in refusal(*train, "--dry-run")


def test_a_folder_of_other_things_is_no_run(train):
    Path("run").mkdir()
    write_lines("run/thesis.tex", ["mine"])
    assert "thesis.tex" in refusal(*train)
    assert os.listdir("run") == ["thesis.tex"]  # noqa: PTH208


@pytest.mark.parametrize(
    "damage",
    [
        lambda: cut("run/model/model.safetensors"),
        lambda: cut("run/model/sentencepiece.model"),
        lambda: cut("run/model/config.json"),
        lambda: edit("run/model/config.json", '"heads": 2', '"heads": 1'),
    ],
    ids=["weights", "tokenizer", "settings cut", "settings edited"],
)
def test_a_damaged_best_model_is_named_and_rebuilt(whole, damage):
    shutil.copytree(whole, "run")
    damage()
    message = refusal("translate", "run", "-i", write_lines("in", ["Да."]))
    assert "run/model is damaged" in message and "bgnmt train --run" in message
    assert "Rebuilding" in bgnmt("consolidate", "run", "--out", "out").stderr
    assert "Rebuilding" in bgnmt("train", "--run", "run").stderr
    for folder in ("run", "out"):
        assert ModelFolder(Path(folder)).config == ModelFolder(whole).config


def test_a_best_model_with_no_checkpoint_keeps_sound_weights_or_gives_way_to_the_newest(train):
    frozen = options({"train.learning_rate": 1e-30, "train.muon_learning_rate": 1e-30})
    bgnmt(*train, *frozen, "--set", "train.keep_checkpoints=2", "--stop-after", 17)
    best = ModelFolder(Path("run")).config
    cut("run/model/sentencepiece.model")
    assert "its own weights" in bgnmt(*train, "--stop-after", 17).stderr
    assert ModelFolder(Path("run")).config == best
    (aside,) = Path("run").glob("model-damaged-*")
    shutil.rmtree(aside)
    shutil.rmtree("run/model")
    assert "The best was step 5, which has no" in bgnmt(*train, "--stop-after", 17).stderr
    assert ModelFolder(Path("run")).config.origin.step == 17
    bgnmt(*train)
    assert ModelFolder(Path("run")).config.origin.step == 20


def test_a_resumed_run_keeps_a_better_model_and_the_users_files_in_it(train):
    bgnmt(*train, "--stop-after", 5)
    write_lines("run/model/notes.txt", ["mine"])
    bgnmt(*train, "--stop-after", 10)
    assert Path("run/model-before-10-notes.txt").read_text() == "mine\n"
    best = ModelFolder(Path("run")).config
    Run(Path("run")).offer_best_model({}, 8, best.origin.validation | {"bleu": -1})
    assert ModelFolder(Path("run")).config == best


@pytest.mark.parametrize("name", ["sentencepiece.model", "seen.npy", "inputs.json"])
def test_a_runs_own_copies_are_checked_and_mended(train, whole, name):
    shutil.copytree(whole, "run")
    cut(f"run/companions/{name}")
    bgnmt("consolidate", "run", "--out", "out", "--step", 20)
    assert ModelFolder(Path("out")).tokenizer.stored == ModelFolder(whole).tokenizer.stored
    seen = [pairs_of("train")[0][0]]
    assert ModelFolder(Path("run")).count_seen(seen) == (None if name == "seen.npy" else 1)
    bgnmt(*train)
    assert checksums(Path("run/companions")) == checksums(whole / "companions")


def test_edited_settings_of_a_run_are_refused_and_other_line_ends_are_not(train, whole):
    shutil.copytree(whole, "run")
    for path in Path("run").rglob("*.json"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert "Warning" not in bgnmt(*train).stderr
    edit("run/run.json", '"seed": 1', '"seed": 3')
    assert "run.json is damaged" in refusal(*train)


def test_a_model_is_handed_on_without_a_record_of_its_sentences(whole):
    sources = [pairs_of(split)[0][0] for split in ("train", "dev")]
    bgnmt("consolidate", whole, "--out", "best")
    bgnmt("consolidate", whole, "--out", "last", "--step", 20)
    shutil.copytree(whole / "model", "model")
    for folder in map(Path, ("best", "last", "model")):
        assert set(checksums(folder)) == {"config.json", "model.safetensors", "sentencepiece.model"}
        assert ModelFolder(folder).count_seen(sources) is None
    assert ModelFolder(whole / "model").count_seen(sources) == 1
    source, reference = sample_corpus("test", 3)
    command = ["evaluate", whole, "--source", source, "--reference", reference, "--json"]
    assert json.loads(bgnmt(*command).stdout)["seen_in_training"] == 3


def test_consolidating(whole):
    bgnmt("consolidate", whole, "--out", "best")
    assert ModelFolder(Path("best")).config == ModelFolder(whole).config
    bgnmt("consolidate", whole, "--out", "mean", "--average", 2)
    a, b = (Run(whole).checkpoints.tensors(step, "weights") for step in (15, 20))
    torch.testing.assert_close(
        ModelFolder(Path("mean")).weights(), {n: (a[n] + b[n]) / 2 for n in a}
    )
    assert len(Translator.load("mean").translate(["Да."])) == 1
    assert "[5, 10, 15, 20]" in refusal("consolidate", whole, "--out", "x", "--step", 7)
    assert "holds other files" in refusal("consolidate", whole, "--out", "best")
    Path("empty").mkdir()
    with chdir("empty"):  # or the user's shell would be left in a deleted folder
        assert "current folder" in refusal("consolidate", whole, "--out", ".")
    assert "consolidate" in refusal("inspect", Run(whole).checkpoints.path(5))
