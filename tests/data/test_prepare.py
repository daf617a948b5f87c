import json
import shlex
from collections import Counter
from pathlib import Path

import pytest
from helpers import (
    REPO,
    bgnmt,
    pairs_of,
    refusal,
    sample_corpus,
    write_corpus,
    write_lines,
)
from preparing import (
    BG,
    EN,
    PAIRS,
    WORDS,
    examples_by_copy,
    prepare,
    prepare_clean,
    subwords,
    training_pairs,
)

from bgnmt.data.prepared import Prepared


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (BG.replace("\n", "\r").encode(), "end in CR alone"),
        ((BG + "Още.\n").encode(), "a.bg has 63, clean.en has 62"),
        (BG.encode() + b"\xff\n", "a.bg, line 63"),
        (b"", "a.bg has 0, clean.en has 62"),
        (EN.encode(), "62 untranslated"),
    ],
    ids=["cr", "longer", "late bad byte", "empty", "untranslated"],
)
def test_bad_files_leave_nothing_behind(content, message):
    write_corpus("clean", PAIRS)
    Path("a.bg").write_bytes(content)
    assert message in refusal("prepare", "--train", "a.bg", "clean.en", "--out", "out")
    assert sorted(path.name for path in Path().iterdir()) == ["a.bg", "clean.bg", "clean.en"]


def test_preparing_again():
    clean = prepare_clean()
    command = ["prepare", "--train", "clean.bg", "clean.en", "--out", "clean-out", *WORDS]
    assert "nothing to do" in bgnmt(*command).stderr
    Path("clean-out/train-000000.tar").write_bytes(b"cut")
    bgnmt(*command)
    assert Prepared(Path("clean-out")).manifest == clean

    other = [*command, "--set", "data.context=64"]
    assert "--overwrite" in refusal(*other)
    notes = write_lines("clean-out/notes.txt", ["mine"])
    assert "notes.txt" in refusal(*other, "--overwrite")
    notes.unlink()
    bgnmt(*other, "--overwrite")
    assert Prepared(Path("clean-out")).recipe.data.context == 64
    assert "current folder" in refusal(*command[:4], "--out", ".", "--overwrite")


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_a_small_corpus_gets_a_smaller_vocabulary(kind):
    result = bgnmt(
        "prepare", "--train", *write_corpus("a", PAIRS), "--set", f"tokenizer.kind={kind}"
    )
    size = Prepared(Path("data/prepared")).tokenizer.size
    assert f"too small for 8192 pieces: the vocabulary has {size}" in result.stderr


def test_each_option_takes_a_corpus_in_one_file():
    clean = prepare_clean()

    def json_lines(name, pairs):
        return write_lines(name, [json.dumps({"en": en, "bg": bg}) for bg, en in pairs])

    assert prepare("--corpus", json_lines("a.jsonl", PAIRS)).manifest.checksum == clean.checksum
    data = prepare(
        *["--corpus", "a.jsonl", "--valid", json_lines("news.jsonl", PAIRS[:3])],
        *["--valid", *write_corpus("news", PAIRS[3:5])],
        f"--valid={write_lines('law.txt', map(chr(9).join, PAIRS[5:6]))}",
        *["--exclude", json_lines("test.jsonl", PAIRS[6:10])],
        out="several",
    )
    sets = [(valid.name, valid.pairs) for valid in data.manifest.valid]
    assert sets == [("news", 3), ("news.2", 2), ("law", 1)]
    assert data.read_file(data.manifest.valid[2].files[1]).decode() == PAIRS[5][1] + "\n"
    assert training_pairs(data) == Counter(PAIRS[10:])
    json_lines("b.jsonl", PAIRS)
    assert "Give it alone" in refusal("prepare", "--train", "a.jsonl", "b.jsonl")
    assert "holds JSON" in refusal("prepare", "--corpus", json_lines("a.txt", PAIRS))
    assert "holds JSON" in refusal("prepare", "--corpus", "a.jsonl", "--exclude", "a.txt")
    assert "no effect" in refusal("prepare", "--train", "clean.bg", "clean.en", "--columns", "2,1")


def test_one_vocabulary_for_several_pairs_and_both_directions():
    german = [("Der Lehrer kauft ein Buch.", "The teacher buys a book."), ("Danke.", "Thanks.")]
    made = pairs_of("train")[100:103]
    data = subwords(
        PAIRS,
        *["--corpus", write_lines("de.tsv", map("\t".join, german))],
        *["--languages", "de.tsv", "de", "en", "--back-translated", *write_corpus("made", made)],
        *["--set", "data.both_directions=true", *WORDS[4:]],
    )
    assert data.recipe.data.directions == [("bg", "en"), ("de", "en"), ("en", "bg"), ("en", "de")]
    languages = {token: language for language, token in data.tokenizer.tags.items()}
    found = Counter(
        (languages[source[0]], data.tokenizer.decode(source), data.tokenizer.decode(target))
        for source, target in examples_by_copy(data)[0]
    )
    expected = [("en", *pair) for pair in PAIRS + german + made]
    expected += [("bg", en, bg) for bg, en in PAIRS] + [("de", en, de) for de, en in german]
    assert found == Counter(expected) and data.manifest.pairs == len(expected)
    forward, backward = data.manifest.valid
    assert (backward.name, backward.files) == ("v.en-bg", forward.files[::-1])


def test_directions_that_cannot_be_learned_are_refused():
    prepare_clean()
    command = ["prepare", "--train", "clean.bg", "clean.en"]
    assert "No corpus goes from de to en" in refusal(*command, "--set", "data.other_pairs=de:en")
    model = ["--tokenizer-from", REPO / "tests/fixtures/v1/model"]
    assert "cannot add one" in refusal(*command, *model, "--set", "data.both_directions=true")


def test_the_advised_command_names_the_same_inputs():
    Path("a b.csv").write_bytes("x;y\nДа.;Yes.\n".encode("windows-1251"))
    data = prepare(
        *["--train", *write_corpus("a", PAIRS), "--corpus", "a b.csv", "--columns", "x,y"],
        *["--encoding", "a b.csv=windows-1251", "--weight", "a.bg", 0.5],
        *["--back-translated", *sample_corpus("b", 3, "test"), "--exclude", "b.bg"],
        *["--valid", *sample_corpus("v", 2, "dev"), "--languages", "a b.csv", "ru", "en"],
    )
    advice = refusal("train", "--data", "out", "--set", "data.context=64").splitlines()[-1]
    bgnmt(*shlex.split(advice)[1:])
    assert Prepared(Path("out-2")).manifest.inputs == data.manifest.inputs
