"""However a job ends, it is finished, saved and stopped, or failed with its cause."""

import os
import shutil
import signal
from contextlib import nullcontext, suppress
from pathlib import Path

import psutil
import pytest
from forked import Forked
from helpers import (
    ENDLESS,
    MICRO,
    REPO,
    assert_same_run,
    bgnmt,
    finish,
    free_port,
    last_state,
    metrics,
    options,
    refusal,
    sample_corpus,
    start,
    start_ranks,
    wait_until_training,
)

from bgnmt.runs.checkpoints import State
from bgnmt.runs.run import Run
from bgnmt.training import health, validation

RESUMES = "the same command resumes it"


@pytest.fixture
def endless(data):
    """Starts ranks that train until something happens. None outlives the test."""
    started = []

    def start_endless(count, data=data, run="run", **more):
        started.extend(start_ranks(count, "--data", data, "--run", run, *ENDLESS, **more))
        wait_until_training(run)
        return started[-count:]

    yield start_endless
    for process in started:
        process.kill()


def before(method, action):
    """Return `setup` code that runs a statement before each call of a method of the trainer."""
    return f"""
import os, resource, shutil, signal, subprocess, threading
from bgnmt.training.loop import Trainer

def patched(self, *arguments, original=Trainer.{method}):
    step, rank = self.state.step, self.ranks.rank
    {action}
    return original(self, *arguments)

Trainer.{method} = patched
"""


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1"])
def test_a_signal_to_one_rank_makes_all_save_and_leave(endless, name):
    ranks = endless(2)
    ranks[1].send_signal(getattr(signal, name))
    logs = [finish(rank, status=75)[1] for rank in ranks]
    assert f"Saved at step {last_state('run').step} " in logs[0]
    assert last_state("run").step == metrics("run")[-1]["step"]


def test_a_dead_log_costs_no_work(train, whole):
    """As after Ctrl-C on `train 2>&1 | tee log` during a validation. Libraries print, too."""
    dead_pipe = "import os; r, w = os.pipe(); os.dup2(w, 1); os.dup2(w, 2); os.close(r)"
    interrupt = "print('x' * 10**5); step == 10 and os.kill(os.getpid(), signal.SIGINT)"
    finish(Forked(*train, setup=dead_pipe + before("_validate", interrupt)), status=75)
    assert last_state("run").step == 11
    finish(Forked(*train, setup=dead_pipe), status=0)
    assert_same_run("run", whole)


def test_a_signal_to_a_compiler_too_is_a_stop_like_any_other(train):
    """Slurm signals every process of a job. The shell stands in for a compiler."""
    setup = """
import os, subprocess
from bgnmt.training.engine import Engine

command = f"kill -USR1 {os.getpid()} $$"
Engine.warm_up = lambda *_: subprocess.run(["bash", "-c", command], check=True)
"""
    _, log = finish(Forked(*train, *ENDLESS, setup=setup), status=75)
    assert f"Saved at step {last_state('run').step} " in log


def test_ranks_save_and_leave_when_their_launcher_is_ended(data):
    command = ["--master_port", free_port(), REPO / "bgnmt/train.py", "--data", data, *ENDLESS]
    launcher = start("deepspeed", *command, "--run", "run")
    children = []
    try:
        wait_until_training()
        children = psutil.Process(launcher.pid).children(recursive=True)
        launcher.terminate()
        _, log = finish(launcher, status=-signal.SIGTERM)  # its pipes close when the ranks leave
    finally:
        launcher.kill()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
    assert f"Saved at step {last_state('run').step} " in log


def test_torchrun_as_documented(data):
    launcher = ["torchrun", "--nproc-per-node=1", f"--master-port={free_port()}", "--"]
    command = [REPO / "bgnmt/train.py", "--data", data, "--run", "run", "--stop-after", 2]
    finish(start(*launcher, *command, env={"GLOO_SOCKET_IFNAME": "lo"}))
    assert last_state("run").step == 2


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


def test_a_run_outlives_its_working_folder(data, whole, tmp_path, monkeypatch):
    shutil.copytree(data, "data")
    Path("work").mkdir()
    monkeypatch.chdir("work")
    setup = before("_start_engine", f"os.rmdir({str(Path.cwd())!r})")
    process = Forked("train", "--data", "../data", "--run", "../run", setup=setup)
    assert "Finished 20 updates" in finish(process)[1]
    monkeypatch.chdir(tmp_path)
    assert_same_run("run", whole)


def test_a_deleted_run_folder_is_named(endless):
    (rank,) = endless(1)
    Path("run").rename("elsewhere")
    log = finish(rank, status=1)[1]
    assert "run has been moved or deleted" in log and RESUMES not in log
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


def test_a_save_first_makes_the_room_that_it_would_have_made_afterwards(train, monkeypatch):
    from safetensors import torch as files

    def room_for_two(tensors, path, save=files.save_file):
        if len(Run(Path("run")).checkpoints.steps()) == 2 and "step-" in str(path):
            raise OSError(28, "No space left on device")
        save(tensors, path)

    monkeypatch.setattr(files, "save_file", room_for_two)
    bgnmt(*train, "--set", "train.keep_checkpoints=2")
    assert Run(Path("run")).checkpoints.steps() == [15, 20]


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


def test_out_of_memory_names_the_setting_to_lower(train):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30, 3 * 2**30))"
    huge = {"train.batch_tokens": 2**16, "train.micro_batch_tokens": 2**16}
    command = [*train, *options(huge | {"model.feed_forward": 2**13})]
    _, log = finish(Forked(*command, setup=limit), status=1)
    assert "--set train.micro_batch_tokens=32768" in log and "Traceback" not in log


def test_a_run_of_mostly_skipped_updates_is_a_failure_each_time(train):
    command = [*train, *options({"train.learning_rate": 1e30, "train.patience": 2})]
    for _ in range(2):
        message = refusal(*command)
        assert "skipped" in message and "Finished" not in message


@pytest.mark.parametrize(
    ("applied", "at_end", "fails"),
    [
        ("+" * 100 + "-" * 19, False, False),
        ("+" * 900 + "-" * 20, False, True),
        ("+-" * 20, False, True),
        (("+" * 19 + "-") * 30, True, False),
        ("+++" + "-" * 12, True, True),
        ("+" * 900 + "---", True, True),
        ("+-+-+-+", True, True),
        ("-", True, True),
    ],
    ids=range(8),
)
def test_how_many_skipped_updates_are_too_many(whole, applied, at_end, fails):
    state, recipe = State(), Run(whole).record().recipe
    for mark in applied:
        health.track_update(state, 1.0, mark == "+")
    with pytest.raises(health.DivergedError) if fails else nullcontext():
        health.check_updates(state, recipe.train, at_end)


def test_a_second_job_is_refused(endless, train):
    (first,) = endless(1)
    assert f"in use by process {first.pid}" in refusal(*train)
    first.terminate()
    finish(first, status=75)


def test_a_job_that_has_lost_its_lock_writes_no_more(train):
    theirs = '{"token": "theirs"}'
    take = f"open('lock', 'w').write({theirs!r}), os.replace('lock', 'run/lock')"
    _, log = finish(Forked(*train, setup=before("_measure", f"step == 8 and ({take})")), status=1)
    assert "Another job has taken over" in log and RESUMES not in log
    assert Run(Path("run")).checkpoints.steps() == [5] and metrics("run")[-1]["step"] == 6
    assert Path("run/lock").read_text() == theirs


def test_the_job_ends_when_a_rank_dies(endless):
    ranks = endless(2)
    ranks[1].kill()
    log = finish(ranks[0], status=1)[1]
    assert "lost contact with another rank" in log and "Traceback" not in log


@pytest.mark.parametrize("frozen", [0, 2])
def test_a_frozen_rank_is_named(endless, frozen):
    marker = Path("stalled").resolve()
    ranks = endless(3, env={"BGNMT_STALL_SECONDS": "3", "BGNMT_STALLED_FILE": str(marker)})
    ranks[frozen].send_signal(signal.SIGSTOP)
    logs = [finish(rank, status=1)[1] for rank in ranks if rank is not ranks[frozen]]
    assert f"Rank {frozen} on {os.uname().nodename} has not answered for 3 seconds" in "".join(logs)
    assert marker.exists()


@pytest.mark.parametrize(
    ("hang", "blamed"),
    [
        ("rank == 1", f"Rank 1 on {os.uname().nodename}"),
        ("not setattr(self.ranks.watchdog, 'in_gpu_update', True)", "A GPU or the network"),
    ],
    ids=["one rank", "all in an update"],
)
def test_ranks_that_hang_with_a_heartbeat_are_given_up_too(train, hang, blamed):
    quicken = "setattr(self.ranks.watchdog, 'interval', 0.04)"
    setup = before("_update", f"step == 3 and ({quicken}, {hang} and threading.Event().wait())")
    setup += "from bgnmt.training import watchdog; watchdog.SLOW_BEATS = 2 * watchdog.STALL_BEATS"
    env = {"BGNMT_STALL_SECONDS": "24", "BGNMT_STALLED_FILE": str(Path("stalled").resolve())}
    ranks = start_ranks(2, *train[1:], setup=setup, env=env)
    # With such short beats, either rank may be the first to give up.
    log = "".join(finish(rank, status=1)[1] for rank in ranks)
    assert f"Warning: {blamed} has kept the ranks waiting for 2 seconds." in log
    assert f"Error: {blamed} has kept the ranks waiting for 4 seconds, so the job ends" in log
    assert Path("stalled").exists()


def test_a_mistake_is_told_once_and_before_any_rank_leaves(train):
    """A launcher kills rank 0 as soon as another has left. Gloo is still busy at the exit."""
    setup = """
import atexit, pathlib, torch
from bgnmt.training.ranks import Ranks, log

def leave_with_gloo_busy(ranks, leave=Ranks._leave):
    pathlib.Path(f"leaving-{ranks.rank}").touch()
    leave(ranks)
    assert pathlib.Path("told").exists()
    atexit.register(lambda: [
        torch.distributed.all_reduce(torch.ones(9), async_op=True) for _ in range(300)
    ])

def tell_last(record):
    from helpers import wait_for
    wait_for(pathlib.Path("leaving-1").exists)
    pathlib.Path("told").touch()
    return True

Ranks._leave = leave_with_gloo_busy
log.addFilter(tell_last)
"""
    leader, other = start_ranks(2, *train[1:], "--set", "train.sede=1", setup=setup)
    assert finish(other, status=1) == ("", "")
    message = "Error: There is no setting train.sede. Did you mean train.seed?\n"
    assert finish(leader, status=1) == ("", message)
