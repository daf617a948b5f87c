import shutil
from pathlib import Path

import pytest
from helpers import refusal

from bgnmt.data.prepared import Prepared
from bgnmt.data.stream import Stream
from bgnmt.errors import UserError


@pytest.mark.parametrize("offset", [3, 125, 150, 520, 700, 2048 + 10])
def test_an_altered_shard_is_named(data, offset):
    shard = Path(shutil.copytree(data, "copy"), "train-000001.tar")
    content = bytearray(shard.read_bytes())
    content[offset] ^= 1
    shard.write_bytes(content)
    with pytest.raises(UserError, match=r"train-000001\.tar"):
        Stream(Prepared(Path("copy")), 1).rows(0, 400)
    assert "train-000001.tar" in refusal("train", "--data", "copy", "--dry-run")
    assert "train-000001.tar" in refusal("train", "--data", "copy", "--set", "train.epochs=1")
