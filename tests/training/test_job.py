import shutil
from pathlib import Path

import pytest
import torch
from forked import Forked, before
from helpers import (
    assert_same_run,
    bgnmt,
    finish,
    metrics,
    options,
    pairs_of,
    refusal,
    start_ranks,
    write_corpus,
)

from bgnmt import Translator
from bgnmt.model.folder import ModelFolder
from bgnmt.runs.run import Run


def test_a_run_outlives_its_working_folder(data, whole, tmp_path, monkeypatch):
    shutil.copytree(data, "data")
    Path("work").mkdir()
    monkeypatch.chdir("work")
    setup = before("_start_engine", f"os.rmdir({str(Path.cwd())!r})")
    process = Forked("train", "--data", "../data", "--run", "../run", setup=setup)
    assert "Finished 20 updates" in finish(process)[1]
    monkeypatch.chdir(tmp_path)
    assert_same_run("run", whole)


def test_out_of_memory_names_the_setting_to_lower(train):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30, 3 * 2**30))"
    huge = {"train.batch_tokens": 2**16, "train.micro_batch_tokens": 2**16}
    command = [*train, *options(huge | {"model.feed_forward": 2**13})]
    _, log = finish(Forked(*command, setup=limit), status=1)
    assert "--set train.micro_batch_tokens=32768" in log and "Traceback" not in log


def test_gpus_that_cannot_be_used_are_an_error(train, monkeypatch):
    monkeypatch.delenv("DS_ACCELERATOR", raising=False)
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    assert "--device cpu" in refusal(*train)
    bgnmt(*train, "--device", "cpu", "--stop-after", 1)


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


def test_data_that_is_damaged_before_the_first_update_is_named_and_can_be_replaced(data, whole):
    shard = shutil.copytree(data, Path("mine")) / "train-000000.tar"
    content = bytearray(shard.read_bytes())
    content[content.index(b"NUMPY") + 200] ^= 1
    shard.write_bytes(content)
    command = ["train", "--data", "mine", "--run", "run"]
    message = refusal(*command)
    assert "mine/train-000000.tar is missing, cut short or altered. Copy it again" in message
    assert "resumes" not in message and not Run(Path("run")).checkpoints.steps()

    leader, other = start_ranks(2, *command[1:])
    assert finish(leader, status=1)[1].endswith(message.splitlines()[-1] + "\n")
    assert finish(other, status=1) == ("", "")

    shutil.copy(data / shard.name, shard)
    assert "stopped before its first checkpoint" in bgnmt(*command).stderr
    assert_same_run("run", whole)
