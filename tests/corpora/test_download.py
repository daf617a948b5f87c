from pathlib import Path

import pytest
from helpers import bgnmt, refusal
from mirror import EUROPARL, SETIMES, serve, sides, tgz, zipped


@pytest.fixture(autouse=True)
def server(monkeypatch):
    with serve() as server:
        monkeypatch.setenv("BGNMT_MIRROR", server.url)
        monkeypatch.setattr("bgnmt.corpora.download.RETRY_PAUSES", (0, 0, 0))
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
    server.files[EUROPARL] = server.files[EUROPARL][:-6]
    server.files[SETIMES] = b"<html>Please log in</html>"
    assert "not a whole archive" in refusal("download", "europarl")
    assert "not a whole archive" in refusal("download", "setimes")
    assert files_here() == []


def as_deflate64(archive):
    content = bytearray(archive)
    content[content.index(b"PK\1\2") + 10] = 9  # the first member's method of compression
    return bytes(content)


@pytest.mark.parametrize(
    ("archive", "message"),
    [
        (zipped({"a.bg": b"x"}), "ends in .en"),
        (zipped({"a.bg": b"", "a.en": b""}), "no text"),
        (zipped({"a.bg": b"x\ny\n", "a.en": b"x\n"}), "2 and 1 lines"),
        (zipped(sides("a", 0, 5) | sides("b", 5, 10)), "several files that end in .bg"),
        (as_deflate64(zipped(sides("a", 0, 5))), "not supported"),
    ],
    ids=["one side", "empty", "unequal", "two pairs", "deflate64"],
)
def test_a_corpus_is_whole_or_an_error(server, archive, message):
    server.files[SETIMES] = archive
    assert message in refusal("download", "setimes")
    assert files_here() == []


@pytest.mark.parametrize("ranges", [True, False])
def test_it_retries_and_resumes(server, ranges):
    server.ranges, server.faults = ranges, [503, 0.3, 429, 0, 0.5, 500, 0.6]
    bgnmt("download", "europarl")
    assert Path("data/raw/europarl/train.bg").read_bytes() == sides("x", 0, 4000)["x.bg"]
    assert (server.sent == len(server.files[EUROPARL])) == ranges


@pytest.mark.parametrize("changed", [False, True])
def test_the_next_command_goes_on_with_the_same_file(server, changed):
    server.faults = [0.5, 503, 503, 503]
    assert "goes on from" in refusal("download", "europarl")
    if changed:
        server.files[EUROPARL] = tgz(sides("new", 1, 4000))
        assert "not a whole archive" in refusal("download", "europarl")
    bgnmt("download", "europarl")
    assert (server.sent == len(server.files[EUROPARL])) != changed
    assert Path("data/raw/europarl/train.en").read_bytes() == sides("x", changed, 4000)["x.en"]
    assert len(files_here()) == 3
