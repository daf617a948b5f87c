"""Files and folders appear whole or not at all."""

import json
from pathlib import Path

import pytest

from bgnmt import storage
from bgnmt.errors import UserError


class Killed(BaseException):
    pass


class Note(storage.Record):
    text: str
    numbers: dict[int, float]


def write_folder(text):
    with storage.whole_folder(Path("folder")) as draft:
        (draft / "file").write_text(text)


@pytest.mark.parametrize("renames", [0, 1, 2])
def test_a_folder_survives_a_kill_at_each_point_of_its_replacement(renames, monkeypatch):
    def rename_until_killed(path, target, rename=Path.rename):
        if len(done) < renames:
            done.append(rename(path, target))
        if len(done) == renames:
            raise Killed

    done = []
    write_folder("old")
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Path, "rename", rename_until_killed)
        write_folder("new")
    assert Path("folder").exists() == (renames != 1)
    storage.recover(Path("folder"))
    assert Path("folder/file").read_text() == ("new" if renames == 2 else "old")
    write_folder("newer")
    assert [path.name for path in Path().iterdir()] == ["folder"]


def test_no_change_to_a_record_passes_for_another_record():
    path, note = Path("note.json"), Note(text="да \udcff", numbers={2: 0.1, 10: 1e-30})
    note.write(path)
    content = path.read_bytes()
    assert Note.read(path) == note
    for place in range(len(content)):
        flipped = content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]
        for altered in (flipped, content[:place]):
            try:
                assert Note.parse(altered, "note") == note
            except UserError as error:
                assert "damaged" in str(error) or "Upgrade" in str(error)


def test_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(UserError, match="Upgrade bgnmt"):
        Note.parse(json.dumps({"format_version": 99}).encode(), "note")
