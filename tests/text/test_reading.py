import gzip
import lzma
import unicodedata
from collections import Counter
from pathlib import Path

import pytest
from helpers import (
    refusal,
    sample_corpus,
    write_corpus,
)
from preparing import BG, EN, PAIRS, prepare, prepare_clean, training_pairs

FORMS = {
    "crlf": ("a.bg", lambda text: text.replace("\n", "\r\n").encode()),
    "bom": ("a.bg", lambda text: text.encode("utf-8-sig")),
    "utf-16": ("a.bg", lambda text: text.encode("utf-16")),
    "utf-16, big-endian": ("a.bg", lambda text: f"\ufeff{text}".encode("utf-16-be")),
    "no final newline": ("a.bg", lambda text: text.rstrip().encode()),
    "trailing blank lines": ("a.bg", lambda text: (text + "\n \n\n").encode()),
    "gzip": ("a.bg.gz", lambda text: gzip.compress(text.encode())),
    "xz": ("a.bg.xz", lambda text: lzma.compress(text.encode())),
    "odd path": ("my text #1.bg", str.encode),
    "decomposed": ("a.bg", lambda text: unicodedata.normalize("NFD", text).encode()),
    "soft hyphens": ("a.bg", lambda text: text.replace("та", "\xadт\u200bа").encode()),
    **{
        f"space as {ord(space):x}": (
            "a.bg",
            lambda text, space=space: text.replace(" ", space).encode(),
        )
        for space in "\r\u2028\x85\f\xa0\t"
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_files_as_people_save_them(form):
    clean = prepare_clean()
    name, save = FORMS[form]
    Path(name).write_bytes(save(BG))
    data = prepare("--train", name, "clean.en", out="odd #1")
    assert (data.manifest.checksum, data.manifest.dropped) == (clean.checksum, clean.dropped)
    assert len(training_pairs(data)) == clean.pairs


@pytest.mark.parametrize("encoding", ["windows-1251", "utf-16-le"])
def test_other_encodings(encoding):
    clean = prepare_clean()
    Path("a.bg").write_bytes(BG.encode(encoding))
    Path("a.en").write_bytes(EN.encode(encoding))
    message = refusal("prepare", "--train", "a.bg", "a.en")
    assert "a.bg, line 1" in message and "--encoding" in message
    both = prepare("--train", "a.bg", "a.en", "--encoding", encoding)
    one = prepare("--train", "a.bg", "clean.en", "--encoding", f"a.bg={encoding}", out="one")
    assert both.manifest.checksum == one.manifest.checksum == clean.checksum


def test_a_named_encoding_is_believed():
    pairs = [*PAIRS, ("Е…", "Well…")]  # in windows-1251, these two bytes are also valid UTF-8
    source, target = write_corpus("a", pairs)
    source.write_bytes(source.read_text().encode("windows-1251"))
    valid = sample_corpus("v", 2, "dev")
    data = prepare("--train", source, target, "--valid", *valid, "--encoding", "a.bg=windows-1251")
    assert training_pairs(data) == Counter(pairs)


def test_missing_and_cut_files():
    prepare_clean()
    assert "Cannot read nowhere.bg" in refusal("prepare", "--train", "nowhere.bg", "clean.en")
    Path("a.gz").write_bytes(gzip.compress(BG.encode())[:-40])
    assert "Cannot read a.gz" in refusal("prepare", "--train", "a.gz", "clean.en")
