import shutil
from pathlib import Path

from helpers import (
    REPO,
    bgnmt,
    metrics,
    pairs_of,
    write_corpus,
)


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
