"""A run's life: starting, stopping, resuming, and what must not be lost on the way."""

import json
import os
import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
import torch
from forked import Forked
from helpers import (
    NO_DROPOUT,
    assert_same_run,
    bgnmt,
    finish,
    last_state,
    metrics,
    on_ranks,
    options,
    pairs_of,
    refusal,
    sample_corpus,
    write_lines,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from bgnmt import Translator
from bgnmt.data.prepared import Prepared
from bgnmt.model.folder import ModelFolder
from bgnmt.runs import lock
from bgnmt.runs.run import Run
from bgnmt.storage import checksums


def test_stopping_and_resuming_changes_nothing(train, whole):
    for step in (1, 7, 16):
        assert f"Saved at step {step}" in bgnmt(*train, "--stop-after", step).stderr
    assert "from step 16" in bgnmt("train", "--run", "run").stderr
    assert_same_run("run", whole)
    assert last_state("run").model_dump(exclude={"seconds"}) == last_state(whole).model_dump(
        exclude={"seconds"}
    )
    assert ModelFolder(Path("run")).config == ModelFolder(whole).config
    losses = {record["step"]: record["loss"] for record in metrics("run")}
    assert all(losses[record["step"]] == record["loss"] for record in metrics(whole))
    assert "already finished" in bgnmt(*train, "--set", "decode.beam=1").stderr
    assert Run(Path("run")).record().recipe == ModelFolder(Path("run")).recipe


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


@pytest.mark.parametrize("name", ["weights.safetensors", "momentum.safetensors", "state.json"])
def test_a_damaged_checkpoint_is_passed_over(train, whole, name):
    bgnmt(*train, "--stop-after", 13)
    path = Path("run/checkpoints/step-00000013", name)
    content = bytearray(path.read_bytes())
    content[content.index(b'"step": 13') + 9 if name == "state.json" else -5] ^= 1
    path.write_bytes(content)
    with Path("run/metrics.jsonl").open("a") as file:
        file.write('\0\0\0\0 0.1}\n{"step": 14, "lo')
    log = bgnmt(*train).stderr
    assert "step 13 is damaged" in log and "from step 10" in log
    assert_same_run("run", whole)
    steps = [
        event.step for event in EventAccumulator("run/tensorboard").Reload().Scalars("train/loss")
    ]
    assert steps == [r["step"] for r in metrics("run")] == [r["step"] for r in metrics(whole)]


def test_a_run_never_starts_afresh_in_silence(train):
    bgnmt(*train, "--stop-after", 3)
    Path("run/checkpoints/step-00000003/weights.safetensors").unlink()
    assert "Every checkpoint" in refusal(*train)
    shutil.rmtree("run/checkpoints")
    assert "lost its checkpoints" in refusal(*train)
    assert "lost its checkpoints" in refusal(*train, "--dry-run")


def test_a_kill_during_a_save(train, whole):
    setup = """
import os, signal
from bgnmt import storage

def die_in_the_third_save(draft, checksums=storage.checksums):
    if "step-00000003" in draft.name:
        os.kill(os.getpid(), signal.SIGKILL)
    return checksums(draft)

storage.checksums = die_in_the_third_save
"""
    finish(Forked(*train, "--set", "train.save_minutes=1e-9", setup=setup), status=-9)
    assert list(Path("run").rglob("*.draft"))
    assert "from step 2" in bgnmt(*train).stderr
    assert_same_run("run", whole)
    assert not list(Path("run").rglob("*.draft"))
    assert len(Run(Path("run")).checkpoints.steps()) == 5


def test_other_settings_or_data_are_refused_and_moved_data_is_not(train, data, whole):
    bgnmt(*train, "--stop-after", 3)
    assert "train.seed is 1, not 2" in refusal(*train, "--set", "train.seed=2")
    assert "--extend" in refusal(*train, "--set", "train.steps=30")
    assert "other data" in refusal("train", "--sample", "--run", "run")
    shutil.copytree(data, "moved")
    bgnmt(
        "train",
        "--run",
        "run",
        "--data",
        "moved",
        *options({"train.log_every": 3, "decode.beam": 2}),
    )
    assert_same_run("run", whole)
    assert ModelFolder(Path("run")).recipe.decode.beam == 2


def test_other_data_settings_are_refused_with_a_command_that_works(data):
    shutil.copytree(data, "mine")
    command = ["train", "--recipe", "tiny", "--set", "data.context=32", "--stop-after", 1]
    message = refusal(*command, "--data", "mine")
    assert "data.context is 64, not 32" in message
    bgnmt(*shlex.split(message.splitlines()[-1])[1:])
    bgnmt(*command, "--data", "mine-2")
    assert "no prepared data in absent" in refusal("train", "--data", "absent")


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        (["--set", "data.context=32"], {"data.context": 32, "model.width": 96, "model.layers": 1}),
        (["--recipe", "portable"], {"data.context": 256, "model.attention": "causal"}),
    ],
)
def test_that_command_keeps_the_direction_and_the_rest_of_the_recipe(asked, expected):
    direction = {"data.source": "en", "data.target": "bg"}
    texts = ["--train", *sample_corpus("a", 100)[::-1], "--out", "mine"]
    bgnmt("prepare", *texts, "--recipe", "tiny", *options(direction | {"model.layers": 1}))
    message = refusal("train", "--data", "mine", *asked)
    bgnmt(*shlex.split(message.splitlines()[-1])[1:])
    assert Prepared(Path("mine-2")).recipe.settings().items() >= (direction | expected).items()
    bgnmt("train", "--data", "mine-2", *asked, "--dry-run")


def test_a_requeued_job_keeps_the_runs_settings(train, data, whole, monkeypatch):
    recipe = Path("mine.toml")
    recipe.write_text(bgnmt("recipe", data).stdout)
    bgnmt(*train, "--recipe", recipe, "--stop-after", 4)
    recipe.write_text(recipe.read_text().replace("seed = 1", "seed = 2"))
    assert "train.seed" in refusal(*train, "--recipe", recipe)
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    bgnmt(*train, "--recipe", recipe)
    assert_same_run("run", whole)


def test_early_stopping_and_extending(train):
    frozen = options({"train.learning_rate": 1e-30, "train.muon_learning_rate": 1e-30})
    command = [*train, *frozen, "--set", "train.patience=2"]
    bgnmt(*command, "--stop-after", 12)
    assert "Finished early at step 15" in bgnmt(*command).stderr
    assert "already finished" in bgnmt(*command).stderr
    log = bgnmt(*command, "--extend", "--set", "train.steps=40").stderr
    assert "from step 15" in log and "Finished early at step 25" in log
    assert ModelFolder(Path("run")).config.origin.step == 5
    assert "already finished" in bgnmt(*command, "--extend", "--set", "train.steps=40").stderr


def test_an_extended_run_equals_one_that_was_long_from_the_start(train, data):
    """While the rate still warms up, the length of the run does not enter into it."""
    warm = ["--set", "train.warmup=30"]
    assert "Lower train.warmup" in bgnmt(*train, *warm, "--set", "train.steps=10").stderr
    bgnmt(*train, "--extend", "--set", "train.steps=20")
    bgnmt("train", "--data", data, "--run", "long", *warm)
    assert_same_run("run", "long")


def test_an_extension_can_be_taken_back(train):
    bgnmt(*train, "--stop-after", 3)
    bgnmt(*train, "--extend", "--set", "train.steps=3000", "--stop-after", 6)
    assert "is at step 6" in refusal(*train, "--extend", "--set", "train.steps=6")
    assert "Finished 8 updates" in bgnmt(*train, "--extend", "--set", "train.steps=8").stderr


def cut(path):
    path = Path(path)
    path.write_bytes(path.read_bytes()[:-40])


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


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


def test_a_folder_of_other_things_is_no_run(train):
    Path("run").mkdir()
    write_lines("run/thesis.tex", ["mine"])
    assert "thesis.tex" in refusal(*train)
    assert os.listdir("run") == ["thesis.tex"]  # noqa: PTH208


def test_a_dry_run_writes_nothing(train):
    out = bgnmt(*train, "--dry-run").stdout
    assert all(label in out for label in ("Data:", "Run: run, new", "Updates: 20 ", "Disk:"))
    assert "6 rows for 8 ranks" in bgnmt(*train, "--dry-run", "--ranks", 8).stderr
    assert "--ranks has no effect without --dry-run" in refusal(*train, "--ranks", 8)
    assert not list(Path().iterdir())


def test_gpus_that_cannot_be_used_are_an_error(train, monkeypatch):
    monkeypatch.delenv("DS_ACCELERATOR", raising=False)
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    assert "--device cpu" in refusal(*train)
    bgnmt(*train, "--device", "cpu", "--stop-after", 1)


def test_a_dead_jobs_lock_from_another_node_does_not_block(train, monkeypatch):
    bgnmt(*train, "--stop-after", 1)
    Path("run/lock").write_text(
        json.dumps({"host": "elsewhere", "pid": 1, "job": "7", "restart": None})
    )
    monkeypatch.setattr(lock, "DEAD_AFTER_SECONDS", 0.5)
    assert "from step 1" in bgnmt(*train, "--stop-after", 2).stderr


def test_a_resumed_run_keeps_a_better_model_and_the_users_files_in_it(train):
    bgnmt(*train, "--stop-after", 5)
    write_lines("run/model/notes.txt", ["mine"])
    bgnmt(*train, "--stop-after", 10)
    assert Path("run/model-before-10-notes.txt").read_text() == "mine\n"
    best = ModelFolder(Path("run")).config
    Run(Path("run")).offer_best_model({}, 8, best.origin.validation | {"bleu": -1})
    assert ModelFolder(Path("run")).config == best


def test_a_requeued_job_still_extends_its_run(train, data, monkeypatch):
    bgnmt(*train, "--set", "train.steps=3")
    Path("longer.toml").write_text(bgnmt("recipe", data, "--set", "train.steps=4").stdout)
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert "Finished 4 updates" in bgnmt(*train, "--extend", "--recipe", "longer.toml").stderr
