import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import (
    MICRO,
    bgnmt,
    options,
    pairs_of,
    refusal,
    sample_corpus,
    write_corpus,
    write_lines,
)

from bgnmt.sweep import Result, open_folder, read_variants

REDUCED = options(MICRO | {"train.steps": 5, "decode.beam": 1})


@pytest.fixture
def texts():
    train, dev, test = (
        sample_corpus(s, n, s) for s, n in [("train", 150), ("dev", 3), ("test", 4)]
    )
    return ["--train", *train, "--valid", *dev, "--test", *test, "--out", "out"]


@pytest.mark.parametrize(
    ("name", "count"), [("baseline", 9), ("architectures", 5), ("shapes", 5), ("laptop", 7)]
)
def test_the_shipped_sweeps_are_valid_and_start(texts, name, count):
    assert len(read_variants(name, {}).settings) == count
    assert bgnmt("sweep", name, *texts, *REDUCED, "--only", count).stdout.count(" ± ") == 1


def test_the_future_work_runs_through(texts):
    table = bgnmt("sweep", "future-work", *texts, *REDUCED).stdout
    assert table.count(" ± ") == 5
    assert Path("out/results.md").read_text() == table
    assert Path("out/results.png").read_bytes().startswith(b"\x89PNG")


def test_seeds_give_a_mean_and_its_spread(texts):
    Path("mine.toml").write_text("[variants.a]\n")
    write_lines("test.tsv", map("\t".join, pairs_of("test")[:4]))
    command = ["sweep", *texts[:6], "--test", "test.tsv", "mine.toml", "--out", "out", *REDUCED]
    bgnmt(*command)
    assert bgnmt(*command, "--seeds", 2).stderr.count("already finished") == 1
    paths = [Path("out/a/result.json"), Path("out/a/repeat-2/result.json")]
    results = [Result.read(path) for path in paths]
    assert results[0].perplexity != results[1].perplexity
    for path, result, bleu in zip(paths, results, [10, 14], strict=True):
        result.model_copy(update={"bleu": bleu}).write(path)
    table = bgnmt(*command, "--seeds", 2).stdout
    assert "12.00 ± 2.83" in table and "mean of 2 seeds" in table


def test_a_pipe_is_refused_unread(texts):
    os.mkfifo("pipe")
    assert "pipe must be an ordinary file" in refusal("sweep", "pipe", *texts)
    for place in (1, 4, 7):
        arguments = [*texts[:place], "pipe", *texts[place + 1 :]]
        assert "pipe must be an ordinary file" in refusal("sweep", "shapes", *arguments)


def test_a_sweep_resumes_and_refuses_an_edited_variant(texts):
    file = Path("mine.toml")
    file.write_text("[variants.tied]\n[variants.untied]\nmodel.tied = false\n")
    command = ["sweep", file, *texts, *REDUCED]
    assert "Not finished: `tied`" in bgnmt(*command, "--only", 2).stdout
    result = bgnmt(*command)
    assert result.stderr.count("already finished") == 1
    tied, untied = (Result.read(Path("out", name, "result.json")) for name in ("tied", "untied"))
    assert untied.parameters - tied.parameters == 500 * 20

    file.write_text(file.read_text() + "model.bias = true\n")
    result = bgnmt(*command, fails=True)
    assert "model.bias is False, not True" in result.stderr
    assert "Not finished: `untied`" in result.stdout


def test_a_mistake_in_any_variant_is_found_first(texts):
    Path("mine.toml").write_text("[variants.a]\n[variants.b]\nmodel.tide = false\n")
    assert "Did you mean model.tied?" in refusal("sweep", "mine.toml", *texts)
    Path("mine.toml").write_text('[variants."../a"]\n')
    assert "named in letters" in refusal("sweep", "mine.toml", *texts)
    Path("mine.toml").write_text("base = 3\n[variants.a]\n")
    assert "no recipe or file 3" in refusal("sweep", "mine.toml", *texts)
    assert not Path("out").exists()


def test_a_table_holds_the_results_of_one_text(texts):
    Path("mine.toml").write_text("[variants.a]\n[variants.b]\n")
    command = ["sweep", "mine.toml", *texts, *REDUCED]
    assert bgnmt(*command).stdout.count(" ± ") == 2
    write_corpus("test", pairs_of("test")[4:8])
    assert "Not finished: `a`" in bgnmt(*command, "--only", 2).stdout
    sample_corpus("train", 140)
    result = bgnmt(*command, fails=True)
    assert "Not finished: `a`, `b`" in result.stdout and "delete out/a" in result.stderr


def test_the_jobs_of_an_array_may_start_together():
    for attempt in range(30):
        with ThreadPoolExecutor(9) as pool:
            jobs = [pool.submit(open_folder, Path(f"{attempt}"), "shapes", {}) for _ in range(9)]
        assert all(job.result() == jobs[0].result() for job in jobs)


def test_a_sweep_refuses_several_ranks(texts, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "one rank" in refusal("sweep", "shapes", *texts)
