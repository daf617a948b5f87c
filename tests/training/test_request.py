"""A job that Slurm has requeued."""

from pathlib import Path

from helpers import (
    assert_same_run,
    bgnmt,
    refusal,
)


def test_a_requeued_job_keeps_the_runs_settings(train, data, whole, monkeypatch):
    recipe = Path("mine.toml")
    recipe.write_text(bgnmt("recipe", data).stdout)
    bgnmt(*train, "--recipe", recipe, "--stop-after", 4)
    recipe.write_text(recipe.read_text().replace("seed = 1", "seed = 2"))
    assert "train.seed" in refusal(*train, "--recipe", recipe)
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    bgnmt(*train, "--recipe", recipe)
    assert_same_run("run", whole)


def test_a_requeued_job_still_extends_its_run(train, data, monkeypatch):
    bgnmt(*train, "--set", "train.steps=3")
    Path("longer.toml").write_text(bgnmt("recipe", data, "--set", "train.steps=4").stdout)
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert "Finished 4 updates" in bgnmt(*train, "--extend", "--recipe", "longer.toml").stderr
