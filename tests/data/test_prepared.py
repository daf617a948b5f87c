import shutil
from pathlib import Path

import pytest
from helpers import refusal

from bgnmt.data.prepared import Prepared
from bgnmt.errors import UserError


def test_a_cut_shard_is_named_before_training_starts(data):
    shard = Path(shutil.copytree(data, "copy"), "train-000002.tar")
    shard.write_bytes(shard.read_bytes()[:2048])
    assert "train-000002.tar" in refusal("train", "--data", "copy")
    assert not Path("runs").exists()


def test_data_that_has_gone_is_told_from_damaged_data(data):
    prepared = Prepared(shutil.copytree(data, "copy"))
    Path("copy/valid.source.txt").write_text("Друго.\n")
    with pytest.raises(UserError, match=r"valid\.source\.txt is missing, cut short or altered"):
        prepared.valid_pairs()
    shutil.rmtree("copy")
    with pytest.raises(UserError, match="moved or deleted"):
        prepared.valid_pairs()
