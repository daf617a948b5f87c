from pathlib import Path

import pytest
from helpers import bgnmt, refusal
from mirror import EUROPARL, SETIMES, serve, sides, tgz, zipped


@pytest.fixture(autouse=True)
def server(monkeypatch):
    with serve() as server:
        monkeypatch.setenv("BGNMT_MIRROR", server.url)
        yield server


def files_here():
    return sorted(str(path) for path in Path().rglob("*") if path.is_file())


def test_downloading(server):
    server.files["/OPUS-DGT/v2019/moses/bg-en.txt.zip"] = zipped(sides("DGT.bg-en", 0, 5))
    command = ["download", "europarl", "SETIMES", "tatoeba", "DGT:v2019"]
    result = bgnmt(*command)
    assert all(name in result.stderr for name in ("Koehn", "Ljubešić", "Tatoeba.org", "Tiedemann"))
    assert (
        result.stdout.splitlines()[3] == "data/raw/DGT-v2019/train.bg data/raw/DGT-v2019/train.en"
    )
    assert Path("data/raw/setimes/train.en").read_bytes() == sides("x", 4000, 5000)["x.en"]
    assert Path("data/raw/europarl/train.bg").read_bytes() == sides("x", 0, 4000)["x.bg"]
    assert Path("data/raw/tatoeba/LICENSE").read_text() == "Terms"
    server.files.clear()
    assert bgnmt(*command).stdout == result.stdout


@pytest.mark.parametrize(
    ("path", "name", "pack"), [(EUROPARL, "europarl", tgz), (SETIMES, "setimes", zipped)]
)
def test_paths_in_an_archive_are_never_used(server, path, name, pack):
    server.files[path] = pack(sides("../../../outside", 0, 5) | {"../../../stray": b"x"})
    bgnmt("download", name)
    assert all(file.startswith(f"data/raw/{name}/") for file in files_here())


def test_failures_leave_no_files(server):
    assert "Check the name and the version" in refusal("download", "Nope:v1")
    assert "no corpus ../x:1" in refusal("download", "../x:1")
    server.missing = 100
    assert "connection closed" in refusal("download", "europarl")
    server.missing = 0
    server.files[EUROPARL] = server.files[EUROPARL][:-6]
    server.files[SETIMES] = b"<html>Please log in</html>"
    assert "not a whole archive" in refusal("download", "europarl")
    assert "not a whole archive" in refusal("download", "setimes")
    server.files[SETIMES] = zipped({"SETIMES.bg-en.bg": b"x"})
    assert "ends in .en" in refusal("download", "setimes")
    assert files_here() == []
