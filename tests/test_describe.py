import pytest
from helpers import REPO

from bgnmt import UserError
from bgnmt.describe import describe, stored_settings

STORED = REPO / "tests/fixtures/v2"


def test_prepared_data():
    rows = describe(STORED / "data")
    assert ("Corpus", "more.tsv: kept 20 of 20, weight 0.5") in rows
    assert ("An epoch", "140 pairs, 5,065 tokens") in rows
    assert ("Validation", "other.en-bg: 3 pairs") in rows


def test_a_run_is_followed_by_its_best_model():
    rows = dict(describe(STORED / "run"))
    assert rows["Run"].endswith("bg to en, en to bg, recipe tiny")
    assert rows["Data"] == "data, checksum 6fe050cf79e7"
    assert rows["Progress"] == "step 200 of 300, unfinished, 0.6 minutes"
    assert rows["Shape"] == "prefix decoder, 2 layers of width 16"
    assert rows["Validation"].startswith("bleu 1.88, chrf 13.26")


def test_each_kind_of_folder_has_its_own_settings():
    widths = [stored_settings(STORED / name)["model.width"] for name in ("data", "run", "model")]
    assert widths == [96, 16, 16]


def test_any_other_folder_is_refused():
    with pytest.raises(UserError, match="holds no prepared data, run or model"):
        describe(".")
