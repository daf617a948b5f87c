import json
import signal
from pathlib import Path

import pytest
from forked import Forked
from helpers import (
    MICRO,
    assert_same_run,
    bgnmt,
    finish,
    options,
    pairs_of,
    sample_corpus,
    wait_until_training,
    write_lines,
)

from bgnmt import Translator
from bgnmt.data.prepared import Prepared
from bgnmt.runs.run import Run

REDUCED = options(MICRO | {"train.steps": 6, "train.validate_every": 6, "decode.beam": 1})


def test_all_stages_from_a_trained_model(trained, corpus):
    """The reverse model must be good enough for some of its translations to be kept."""
    english = [target for _, target in pairs_of("test")[:60]]
    mine, test = sample_corpus("mine", 40, "test"), sample_corpus("test", 3, "test")
    command = ["build", "--from", trained, "--train", *sample_corpus("train", 1500), "--out", "out"]
    command += ["--train", *mine, "--in-domain", mine[0], "--test", *test, "--student", "tiny"]
    command += ["--valid", *sample_corpus("dev", 10, "dev")]
    command += ["--monolingual", write_lines("mono.en", ["", *english])]
    command += options({"train.steps": 90, "train.validate_every": 90, "decode.beam": 1})
    table = bgnmt(*command).stdout
    stages = [line.split()[1] for line in table.splitlines()[2:]]
    assert stages == ["start", "reverse", "translate", "back-translation", "in-domain", "student"]
    assert Path("out/results.md").read_text() == table

    made = [
        json.loads(line) for line in Path("out/translate/corpus.jsonl").read_text().splitlines()
    ]
    assert len(made) > 30 and {pair["en"] for pair in made} <= set(english)
    assert not any(pair["bg"].isascii() for pair in made)
    for stage in ("reverse", "back-translation", "in-domain", "student"):
        assert Prepared(Path("out", stage, "data")).manifest.dropped["excluded"] >= 1
    corpora = Prepared(Path("out/back-translation/data")).manifest.corpora
    assert [each.back_translated for each in corpora] == [False, False, True]
    assert Prepared(Path("out/in-domain/data")).manifest.pairs <= 37
    assert Translator.load("out/reverse/run").direction() == ("en", "bg")
    weights = [Path("out", part, "model/model.safetensors") for part in ("", "student/run")]
    assert weights[0].read_bytes() == weights[1].read_bytes()

    again = bgnmt(*command)
    assert again.stdout == table and "Stage" not in again.stderr


def test_a_stopped_build_resumes_to_the_same_model(texts):
    command = ["build", *texts[:3], "--in-domain", "train.en"]
    command += options(MICRO | {"train.steps": 60, "train.validate_every": 60, "decode.beam": 1})
    job = Forked(*command, "--out", "broken")
    wait_until_training("broken/base/run")
    job.send_signal(signal.SIGUSR1)
    assert "Not finished: base, in-domain" in finish(job, status=75)[0]
    for out in ("broken", "whole"):
        finish(Forked(*command, "--out", out))
    assert_same_run("broken/in-domain/run", "whole/in-domain/run")
    held_out = [
        Path("whole", s, "data/valid.source.txt").read_text() for s in ("base", "in-domain")
    ]
    assert held_out[0] == held_out[1]


def test_the_stages_share_the_time(texts):
    mono = write_lines("mono.en", [target for _, target in pairs_of("dev")[10:20]])
    bgnmt("build", *texts, "--monolingual", mono, *REDUCED, "--set", "train.minutes=0.02")
    minutes = [
        Run(Path("out", s, "run")).record().recipe.train.minutes for s in ("base", "reverse")
    ]
    assert minutes[0] == pytest.approx(0.02 * 2 / 17.5) and 0 < minutes[1] < 0.02
