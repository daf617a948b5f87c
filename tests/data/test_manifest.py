import json
import os
import shlex
from pathlib import Path

from helpers import (
    REPO,
    shell,
    write_corpus,
)
from preparing import PAIRS, WORDS

from bgnmt.corpora.inputs import Corpus, Inputs
from bgnmt.data.manifest import Manifest
from bgnmt.data.prepared import Prepared
from bgnmt.text.reading import TextFile


def test_a_file_name_that_is_not_utf8():
    files = write_corpus(os.fsdecode("текст".encode("windows-1251")), PAIRS)
    shell("bgnmt", "prepare", "--train", *files, *WORDS)
    (corpus,) = Prepared(Path("data/prepared")).manifest.inputs.train
    assert [file.path for file in corpus.files] == files


def test_a_version_1_manifest_is_migrated():
    fields = json.loads((REPO / "tests/fixtures/v1/data/manifest.json").read_text())
    fields["arguments"] = shlex.split(
        "--columns 2,1 --train a.bg a.en --tsv b.tsv --back-translated c.bg c.en --weight b.tsv 3 "
        "--valid v.bg v.en --exclude x --encoding a.bg=cp1251 --tokenizer-from runs/small"
    )
    (first,) = fields["corpora"]
    fields["corpora"] += [first | {"weight": 3}, first | {"back_translated": True}]
    manifest = Manifest.parse(json.dumps(fields).encode(), "manifest.json")

    def files(*names):
        return tuple(TextFile(Path(n), "cp1251" if n == "a.bg" else "utf-8") for n in names)

    train = [Corpus(files("a.bg", "a.en")), Corpus(files("b.tsv"), ("2", "1"), weight=3)]
    train += [Corpus(files("c.bg", "c.en"), back_translated=True)]
    valid, exclude = [Corpus(files("v.bg", "v.en"))], [Corpus(files("x"))]
    assert manifest.inputs == Inputs(train, valid, exclude, Path("runs/small"))
    assert (manifest.copies, manifest.rows, manifest.settings["data.slots"]) == ([1], 152, False)
    assert [(v.languages, v.pairs, v.held_out) for v in manifest.valid] == [
        (("bg", "en"), 8, False)
    ]
