"""Stopping, resuming, and the faults that must cost no update."""

import shutil
from pathlib import Path

import pytest
from engines import BRIEF, command_for
from forked import Forked, before
from helpers import (
    MICRO,
    assert_same_run,
    bgnmt,
    finish,
    last_state,
    metrics,
    options,
    refusal,
    sample_corpus,
    start_ranks,
)

from bgnmt.model.folder import ModelFolder
from bgnmt.runs.run import Run
from bgnmt.training import validation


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


def test_a_monitor_gets_the_validation_scores(data):
    monitor = {"csv_monitor": {"enabled": True, "output_path": "csv", "job_name": "job"}}
    bgnmt(*command_for(data, monitor), *BRIEF)
    (scores,) = Path("csv/job").glob("valid*bleu.csv")
    assert scores.read_text().split()[-1].startswith("8,") and last_state("run").step == 8


def test_data_that_moves_costs_no_update(endless, data):
    ranks = endless(2, data=shutil.copytree(data, "here"))
    Path("here").rename("there")
    log = [finish(rank, status=1)[1] for rank in ranks][0]  # noqa: RUF015
    step = last_state("run").step
    assert "here has been moved or deleted" in log and f"Saved at step {step} " in log
    assert step == metrics("run")[-1]["step"]
    resumed = bgnmt("train", "--run", "run", "--data", "there", "--stop-after", step + 1)
    assert f"from step {step}" in resumed.stderr


def test_data_that_is_prepared_anew_does_not_change_the_validation_text(data, whole):
    texts = ["--train", *sample_corpus("a", 150), "--valid", *sample_corpus("v", 9, "test")]
    bgnmt("prepare", *texts, "--out", "other", *options(MICRO))
    shutil.copytree(data, "mine")
    replace = "step == 5 and shutil.copytree('other', 'mine', dirs_exist_ok=True)"
    command = ["train", "--data", "mine", "--run", "run"]
    _, log = finish(Forked(*command, setup=before("_validate", replace)), status=None)
    ours, expected = ({m["step"]: m.get("valid_chrf") for m in metrics(r)} for r in ("run", whole))
    assert ours[5] == expected[5] and ours[10] == expected[10]
    assert "Finished 20" in log or "replaced by other data" in log
    assert "other data" in refusal(*command)


def test_a_deleted_run_folder_is_named(endless):
    (rank,) = endless(1)
    Path("run").rename("elsewhere")
    log = finish(rank, status=1)[1]
    assert "run has been moved or deleted" in log and "the same command resumes it" not in log
    assert not Path("run").exists()


def test_metrics_that_cannot_be_written_cost_no_update(train, whole):
    full = "os.remove('run/metrics.jsonl'), os.symlink('/dev/full', 'run/metrics.jsonl')"
    setup = before("_measure", f"step == 8 and rank == 0 and ({full})")
    leader, other = start_ranks(2, *train[1:], setup=setup)
    log = finish(leader, status=1)[1]
    assert "Cannot write to run: No space left on device. Saved at step 9 " in log
    assert "Traceback" not in log + finish(other, status=1)[1]
    assert last_state("run").step == 9


def test_a_full_disk_during_a_save(train, whole):
    bgnmt(*train, "--stop-after", 6)
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))"
    _, log = finish(Forked(*train, setup=limit), status=1)
    assert "Cannot write to run" in log and "Traceback" not in log
    assert "resumes from the checkpoint of step 6" in log
    assert "from step 6" in bgnmt(*train).stderr
    assert_same_run("run", whole)


@pytest.mark.parametrize("step", [10, 20])
def test_a_failed_validation_is_saved_and_made_up_for(train, whole, step, monkeypatch):
    def out_of_memory(*arguments, **more):
        raise RuntimeError("can't allocate memory")

    bgnmt(*train, "--stop-after", step - 1)
    with monkeypatch.context() as patch:
        patch.setattr(validation.Translator, "n_best", out_of_memory)
        assert f"can't allocate memory. Saved at step {step} " in refusal(*train)
    assert f"Step {step}: validation" in bgnmt(*train).stderr
    assert_same_run("run", whole)
    assert last_state("run").best == last_state(whole).best
