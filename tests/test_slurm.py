"""The job scripts, on a real Slurm cluster."""

import os
import shutil
import signal
import time
from datetime import datetime
from pathlib import Path

import pytest
from cluster import running_cluster, why_unavailable
from helpers import (
    ENDLESS,
    ENVIRONMENT,
    MICRO,
    REPO,
    assert_same_run,
    last_state,
    metrics,
    on_ranks,
    options,
    sample_corpus,
    wait_for,
)

pytestmark = [
    pytest.mark.skipif(why_unavailable() is not None, reason=str(why_unavailable())),
    pytest.mark.xdist_group("slurm"),
]

SLURM = REPO / "slurm"
ONE_EACH = ["--ntasks-per-node=1", "--gres=gpu:1"]


@pytest.fixture(scope="module")
def whole_cluster():
    with running_cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(whole_cluster, monkeypatch):
    monkeypatch.setenv("PATH", ENVIRONMENT["PATH"])
    monkeypatch.setenv("DS_ACCELERATOR", "cpu")  # the cluster's GPUs are only names
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    yield whole_cluster
    whole_cluster.run("scancel", "--user=root")
    wait_for(lambda: not whole_cluster.run("squeue", "-h"))


def log_of(job):
    path = Path(f"bgnmt-{job}.out")
    return path.read_text() if path.exists() else ""


def wait_until_training(job):
    path = Path("run/metrics.jsonl")
    wait_for(lambda: (path.exists() and path.read_text().count("\n") > 2) or "Error" in log_of(job))
    assert "Error" not in log_of(job), log_of(job)


def restart_when_requeued(cluster, job):
    wait_for(lambda: cluster.field(job, "JobState") == "PENDING", 60)
    # A node refuses a job that restarts within a second of its end, which Slurm notes as this.
    requeued = datetime.fromisoformat(cluster.field(job, "SubmitTime")).timestamp()
    wait_for(lambda: time.time() > requeued + 2)
    cluster.run("scontrol", "update", f"JobId={job}", "StartTime=now")


def test_eight_ranks_on_one_node(cluster):
    Path("slurm").symlink_to(SLURM)
    job = cluster.submit(
        "slurm/train_8gpu.sh", *options({"train.steps": 8, "train.validate_every": 8})
    )
    assert cluster.wait(job) == "COMPLETED", log_of(job)
    assert "on 8 CPU rank(s)" in log_of(job)
    assert Path("runs/sample/model/model.safetensors").exists()


def test_a_signalled_job_on_two_nodes_requeues_and_ends_as_an_uninterrupted_one(cluster, data):
    command = ["--data", data, *ENDLESS]
    job = cluster.submit(*ONE_EACH, SLURM / "train_multinode.sh", *command, "--run", "run")
    wait_until_training(job)
    cluster.run("scancel", "--signal=USR1", job)
    restart_when_requeued(cluster, job)
    saved = last_state("run").step
    wait_for(lambda: f"Resuming run from step {saved}." in log_of(job))
    wait_for(lambda: metrics("run")[-1]["step"] > saved)
    assert cluster.field(job, "NodeList") == "node[1-2]"
    cluster.run("scancel", job)
    assert cluster.wait(job, 60) == "CANCELLED"
    on_ranks(2, *command, "--run", "whole", "--stop-after", last_state("run").step)
    assert_same_run("run", "whole")


def test_the_doctor_on_two_nodes(cluster):
    job = cluster.submit(*ONE_EACH, SLURM / "doctor.sh", "--device", "cpu")
    assert cluster.wait(job) == "COMPLETED", log_of(job)
    for line in ("node2: 1 x CPU", "right on 2 ranks", "seen by every rank", "A job will work"):
        assert log_of(job).count(line) == 1


@pytest.mark.parametrize("partition", ["main", "scavenger"])
def test_a_preempted_job_saves_and_comes_back(cluster, data, partition):
    """The first partition requeues the jobs that it preempts, and the second cancels them."""
    command = [SLURM / "train_multinode.sh", "--data", data, "--run", "run", *ENDLESS]
    job = cluster.submit(f"--partition={partition}", *ONE_EACH, *command)
    wait_until_training(job)
    trained = metrics("run")[-1]["step"]
    assert last_state("run") is None
    cluster.submit("--partition=urgent", "--nodes=2", "--exclusive", "--wrap=true")
    restart_when_requeued(cluster, job)
    saved = last_state("run").step
    assert saved >= trained and f"Saved at step {saved} " in log_of(job)
    wait_for(lambda: f"Resuming run from step {saved}." in log_of(job))


def test_a_frozen_rank_is_named_and_its_job_requeued(cluster, data, monkeypatch):
    monkeypatch.setenv("BGNMT_STALL_SECONDS", "10")
    site = """BGNMT_CONTAINER=(sh -c 'echo $$ >"rank-$SLURM_PROCID" && exec "$0" "$@"')"""
    command = [copy_script("train_multinode.sh", site), "--data", data, "--run", "run", *ENDLESS]
    job = cluster.submit(*ONE_EACH, *command)
    wait_until_training(job)
    os.kill(int(Path("rank-1").read_text()), signal.SIGSTOP)
    wait_for(lambda: cluster.field(job, "Restarts") == "1")
    assert "Rank 1 on node2 has not answered for 10 seconds" in log_of(job)


def test_a_job_that_meets_its_time_limit_saves_and_requeues(cluster, data):
    command = [SLURM / "train_8gpu.sh", "--data", data, "--run", "run", *ENDLESS]
    job = cluster.submit("--time=30", *ONE_EACH, *command)
    wait_until_training(job)
    cluster.run("scontrol", "update", f"JobId={job}", "TimeLimit=3")  # within the script's notice
    wait_for(lambda: "Requeueing" in log_of(job))
    wait_for(lambda: cluster.field(job, "JobState") == "PENDING")
    assert last_state("run").step == metrics("run")[-1]["step"] > 0


def test_a_job_on_another_node_is_refused_and_scancel_is_final(cluster, data):
    command = [SLURM / "train_8gpu.sh", "--data", data, "--run", "run", *ENDLESS]
    first = cluster.submit("--nodelist=node1", *ONE_EACH, *command)
    wait_until_training(first)
    second = cluster.submit("--nodelist=node2", *ONE_EACH, *command)
    assert cluster.wait(second) == "FAILED"
    assert f"on node1, Slurm job {first}" in log_of(second)
    cluster.run("scancel", first)
    assert cluster.wait(first, 60) == "CANCELLED"
    assert f"Saved at step {last_state('run').step} " in log_of(first)


def test_unusable_gpus_fail_the_job(cluster, data):
    del os.environ["DS_ACCELERATOR"]
    job = cluster.submit(*ONE_EACH, SLURM / "train_8gpu.sh", "--data", data)
    assert cluster.wait(job) == "FAILED"
    assert "pass --device cpu" in log_of(job)


def test_preparing_sweeping_and_evaluating(cluster):
    train, test = sample_corpus("my $text", 100), sample_corpus("test", 4, "test")
    preparing = cluster.submit(SLURM / "prepare.sh", "--train", *train, "--recipe", "tiny")
    Path("two.toml").write_text("[variants]\na = {}\nb = { model.tied = false }\n")
    command = ["two.toml", "--train", *train, "--test", *test, *options(MICRO)]
    sweeping = cluster.submit("--array=1-2", SLURM / "sweep.sh", *command)
    assert cluster.wait(preparing) == cluster.wait(sweeping) == "COMPLETED"
    assert Path("data/prepared/manifest.json").exists()
    assert Path("runs/sweep-two/results.md").read_text().count(" ± ") == 2

    command = [
        "runs/sweep-two/a/run",
        "--source",
        test[0],
        "--reference",
        test[1],
        "--device",
        "cpu",
    ]
    evaluating = cluster.submit(SLURM / "evaluate.sh", *command)
    assert cluster.wait(evaluating) == "COMPLETED"
    assert "BLEU " in log_of(evaluating)


def test_a_build_is_one_job(cluster):
    train = sample_corpus("my $text", 100)
    command = ["--train", *train, "--in-domain", train[0], "--device", "cpu", *options(MICRO)]
    job = cluster.submit(SLURM / "build.sh", *command)
    assert cluster.wait(job) == "COMPLETED"
    assert "| in-domain |" in log_of(job) and Path("runs/build/model/config.json").exists()


def copy_script(name, site):
    """Copy a job script to the user's folder, with a site.sh beside it."""
    Path("site.sh").write_text(site)
    return shutil.copy(SLURM / name, "mine.sbatch")


def in_place_of_bgnmt(commands):
    """Return a site.sh whose container runs some shell commands, and ignores the real one."""
    Path("stand-in").write_text(commands)
    return 'BGNMT_CONTAINER=(bash "$PWD/stand-in")'


def test_a_copied_script_runs_in_its_container_with_its_srun_options(cluster):
    site = """
        BGNMT_SRUN_OPTIONS="--label --export=ALL,SITE=ours"
        BGNMT_CONTAINER=(sh -c 'echo "$SITE container runs $0 $*" && exec "$0" "$@"')
    """
    job = cluster.submit(copy_script("prepare.sh", site), "--help")
    assert cluster.wait(job) == "COMPLETED", log_of(job)
    assert "0: ours container runs python -P -u -m bgnmt prepare --help" in log_of(job)
    assert "0: Usage: bgnmt prepare" in log_of(job)


@pytest.mark.parametrize("script", [SLURM / "prepare.sh", "mine.sbatch"])
def test_a_mistyped_python_is_an_error(cluster, monkeypatch, script):
    copy_script("prepare.sh", "")
    monkeypatch.setenv("BGNMT_PYTHON", "/opt/envs/bgnmt/bin/pyhton")
    job = cluster.submit(script, "--help")
    assert cluster.wait(job) == "FAILED"
    assert "BGNMT_PYTHON" in log_of(job) and "Usage" not in log_of(job)


def test_the_last_task_of_an_array_requeues_alone(cluster):
    """It has the number of the whole array as its own."""
    commands = """
        touch "started-$SLURM_ARRAY_TASK_ID"
        if [[ $SLURM_ARRAY_TASK_ID == 1 ]]; then exec sleep infinity; fi
        until [[ -e started-1 ]]; do sleep 0.1; done
        touch "$BGNMT_STOPPED_FILE"
    """
    array = cluster.submit("--array=1-2", copy_script("sweep.sh", in_place_of_bgnmt(commands)))
    wait_for(Path("started-2").exists)
    wait_for(lambda: cluster.field(f"{array}_2", "JobState") == "PENDING")
    assert cluster.field(f"{array}_2", "JobId") == array
    assert cluster.field(f"{array}_1", "JobState") == "RUNNING"
    assert cluster.field(f"{array}_1", "Restarts") == "0"


def test_a_job_that_keeps_stalling_is_requeued_three_times(cluster):
    site = in_place_of_bgnmt('touch "$BGNMT_STALLED_FILE"; exit 1')
    job = cluster.submit(*ONE_EACH, copy_script("train_8gpu.sh", site))
    for restarts in "123":
        wait_for(lambda: cluster.field(job, "Restarts") == restarts)  # noqa: B023
        restart_when_requeued(cluster, job)
    assert cluster.wait(job) == "FAILED"
    assert cluster.field(job, "Restarts") == "3"
    assert "stalled 4 times in a row" in log_of(job)
    assert not list(Path().glob(".bgnmt-*"))
