import csv
import gzip
import json
import lzma
import os
import shlex
import signal
import unicodedata
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
import pytest
import webdataset
from helpers import (
    REPO,
    bgnmt,
    finish,
    pairs_of,
    refusal,
    sample_corpus,
    shell,
    start,
    wait_for,
    write_corpus,
    write_lines,
)

from bgnmt.corpora.chunks import CHUNK_PAIRS
from bgnmt.corpora.inputs import Corpus, Inputs
from bgnmt.data.manifest import Manifest
from bgnmt.data.packing import split_pairs
from bgnmt.data.prepared import Prepared
from bgnmt.parallel import MAX_WORKERS, usable_cores
from bgnmt.text.reading import TextFile
from bgnmt.text.slots import SLOTS, has_slots
from bgnmt.text.tokenizers import BOS, PAD, SEP, TAG

PAIRS = [*pairs_of("train")[:60], ('Той каза "да" на своя народ.', 'He said "yes" to his people.')]
PAIRS += [('"Само цитат."', '"Only a quotation."')]
BG, EN = ("".join(pair[side] + "\n" for pair in PAIRS) for side in (0, 1))
WORDS = ["--set", "tokenizer.kind=word", "--set", "tokenizer.min_count=1", "--set", "data.noise=0"]
WORDS += ["--set", "data.slots=false"]


def prepare(*arguments, out="out"):
    bgnmt("prepare", *arguments, "--out", out, *WORDS)
    return Prepared(Path(out))


def examples_by_copy(data):
    """Return each copy's examples, as the tokens of the source and of the target."""
    shards, copies = iter(data.manifest.shards), []
    for count in data.manifest.copies:
        parts = [data.read_blocks(s, range(s.blocks)) for s in islice(shards, count)]
        examples = [pair[pair != PAD].tolist() for pair in split_pairs(np.concatenate(parts))]
        copies.append([(e[1 : e.index(SEP)], e[e.index(SEP) + 1 : -1]) for e in examples])
    return copies


def pairs_by_copy(data):
    return [
        Counter(tuple(map(data.tokenizer.decode, example)) for example in examples)
        for examples in examples_by_copy(data)
    ]


def training_pairs(data):
    (pairs,) = pairs_by_copy(data)
    return pairs


@pytest.fixture
def clean():
    return prepare("--train", *write_corpus("clean", PAIRS), out="clean-out").manifest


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
def test_files_as_people_save_them(form, clean):
    name, save = FORMS[form]
    Path(name).write_bytes(save(BG))
    data = prepare("--train", name, "clean.en", out="odd #1")
    assert (data.manifest.checksum, data.manifest.dropped) == (clean.checksum, clean.dropped)
    assert len(training_pairs(data)) == clean.pairs


@pytest.mark.parametrize("encoding", ["windows-1251", "utf-16-le"])
def test_other_encodings(encoding, clean):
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


def test_missing_and_cut_files(clean):
    assert "Cannot read nowhere.bg" in refusal("prepare", "--train", "nowhere.bg", "clean.en")
    Path("a.gz").write_bytes(gzip.compress(BG.encode())[:-40])
    assert "Cannot read a.gz" in refusal("prepare", "--train", "a.gz", "clean.en")


def test_swapped_sides_are_refused_unless_that_is_the_direction(clean):
    assert "look swapped" in refusal("prepare", "--train", "clean.en", "clean.bg")
    data = prepare(
        "--train", "clean.en", "clean.bg", "--set", "data.source=en", "--set", "data.target=bg"
    )
    assert {pair[::-1] for pair in training_pairs(data)} <= set(PAIRS)


@pytest.mark.parametrize(
    ("header", "row", "columns"),
    [
        ("", "{0}\t{1}", "1,2"),
        ("bg\ten\n", "{0}\t{1}", "1,2"),
        ("\ufeffEnglish\tBulgarian\tCredit\r\n", "{1}\t{0}\tCC-BY #1\r", "2,1"),
        ("id\tours\ttheirs\n", "7\t{0}\t{1}", "ours,theirs"),
        ("My corpus\n\nbg\ten\n", "{0}\t{1}\t\t", "1,2"),
    ],
)
def test_tab_separated_corpora(header, row, columns, clean):
    Path("a.tsv").write_bytes((header + "".join(row.format(*p) + "\n" for p in PAIRS)).encode())
    assert prepare("--tsv", "a.tsv", "--columns", columns).manifest.checksum == clean.checksum


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_spreadsheets_quotes_are_undone(quoting, clean):
    with Path("a.tsv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, "excel-tab", quoting=quoting).writerows(PAIRS)
    assert prepare("--tsv", "a.tsv").manifest.checksum == clean.checksum


@pytest.mark.parametrize("line", ["Без превод", "Едно\tдве\tOne two"])
def test_a_broken_table_row_is_named(line):
    write_lines("a.tsv", ["Да.\tYes.", "Не.\tNo.", line])
    assert "a.tsv, line 3" in refusal("prepare", "--tsv", "a.tsv")


def test_flawed_and_held_back_pairs_are_dropped_and_counted():
    flawed = [
        ("", "Alone."),
        PAIRS[0],
        ("Copy me", "copy me!"),
        ("Дума " * 200, "Word " * 200),
        ("Да.", "Yes, and a good deal more besides."),
        ("ЗА ПРОВЕРКА!", "Something else."),
        ("Друго нещо.", "kept, secret"),
    ]
    data = prepare(
        *["--train", *write_corpus("a", PAIRS + flawed)],
        *["--valid", *write_corpus("v", [("За проверка.", "For checking.")])],
        *["--exclude", write_lines("x", ["Nothing."]), write_lines("y", ["Kept secret."])],
        *["--dropped", "dropped.jsonl"],
    )
    reasons = ["empty", "duplicate", "untranslated", "too long", "lopsided", "excluded"]
    assert data.manifest.dropped == dict.fromkeys([*reasons, "in the validation text"], 1)
    listed = [json.loads(line) for line in Path("dropped.jsonl").read_text().splitlines()]
    assert [(line["pair"], line["target"]) for line in listed] == [
        (number, target.strip()) for number, (_, target) in enumerate(flawed, start=len(PAIRS) + 1)
    ]
    assert [line["reason"] for line in listed[:5]] == reasons[:5]
    assert training_pairs(data) == Counter(PAIRS)


def test_validation_pairs_are_held_out(clean):
    data = Prepared(Path("clean-out"))
    assert len(data.valid_pairs()) == 3
    assert training_pairs(data) + Counter(data.valid_pairs()) == Counter(PAIRS)


def test_weights_repeat_corpora_and_shards_mix_them():
    a, b = PAIRS[:40], pairs_of("train")[100:300]
    data = prepare(
        *["--train", *write_corpus("a", a), "--back-translated", *write_corpus("b", b)],
        *["--weight", "a.en", 3, "--valid", *sample_corpus("v", 2, "dev")],
        *["--set", "data.shard_pairs=80"],
    )
    assert training_pairs(data) == Counter(a * 3 + [(f"<bt> {s}", t) for s, t in b])
    assert len(data.manifest.shards) == 4
    for shard in data.manifest.shards:  # stock WebDataset reads them
        samples = webdataset.WebDataset(f"out/{shard.name}", shardshuffle=False).decode()
        rows = np.concatenate([sample["npy"] for sample in samples])
        assert 0.3 < (rows == TAG).sum() / (rows == BOS).sum() < 0.9


def test_preparing_again(clean):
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


def test_the_result_does_not_depend_on_the_number_of_cores(corpus):
    command = ["prepare", *corpus, "--recipe", "tiny", "--set", "data.shard_pairs=2000", "--out"]
    bgnmt(*command, "all")
    shell("taskset", "-c", "0", "bgnmt", *command, "one")
    assert Path("all/manifest.json").read_text() == Path("one/manifest.json").read_text()


def test_the_wrong_columns_or_languages_are_refused(clean):
    write_lines("a.tsv", [f"{n:07}\t{bg}\t{n:07}\t{en}" for n, (bg, en) in enumerate(PAIRS)])
    assert "bg side of a.tsv" in refusal("prepare", "--tsv", "a.tsv")
    assert "en side of a.tsv" in refusal("prepare", "--tsv", "a.tsv", "--columns", "2,3")
    assert prepare("--tsv", "a.tsv", "--columns", "2,4").manifest.checksum == clean.checksum
    half_turned = ["--train", "clean.en", "clean.bg", "--set", "data.source=en"]
    assert "is in Cyrillic letters, not in Latin" in refusal("prepare", *half_turned)


def test_exclude_takes_tables_and_only_the_files_that_follow_it():
    table = write_lines("a.tsv", map("\t".join, PAIRS))
    held = write_lines("held.tsv", map("\t".join, PAIRS[:7]))
    assert prepare("--tsv", table, "--exclude", held).manifest.dropped["excluded"] == 7
    assert "b.tsv" in refusal("prepare", "--tsv", table, "b.tsv", "--exclude", held)
    excluding = ["prepare", "--tsv", table, "--exclude"]
    assert "no text in empty" in refusal(*excluding, write_lines("empty", [""]))
    other = write_lines("other", ["Nothing."])
    assert "has a sentence of other" in bgnmt(*excluding, held, other).stderr


def test_a_file_name_that_is_not_utf8():
    files = write_corpus(os.fsdecode("текст".encode("windows-1251")), PAIRS)
    shell("bgnmt", "prepare", "--train", *files, *WORDS)
    (corpus,) = Prepared(Path("data/prepared")).manifest.inputs.train
    assert [file.path for file in corpus.files] == files


@pytest.mark.skipif(usable_cores() < 2, reason="one core needs no workers")
@pytest.mark.parametrize("event", ["TERM", "KILL", "a worker dies"])
def test_an_ended_prepare_leaves_no_workers(event):
    os.mkfifo("a.tsv")
    process = start("bgnmt", "prepare", "--tsv", "a.tsv", "--out", "out")
    chunk = "Да.\tYes.\n" * CHUNK_PAIRS
    with suppress(BrokenPipeError), Path("a.tsv").open("w", encoding="utf-8") as pipe:
        print(chunk * MAX_WORKERS, file=pipe, flush=True)  # and then it waits for more
        workers = wait_for(psutil.Process(process.pid).children)
        if event == "a worker dies":
            workers[0].kill()
            print(chunk * MAX_WORKERS, file=pipe)
        else:
            process.send_signal(signal.Signals[f"SIG{event}"])
    # The workers share its standard error, so this returns only when they have all gone.
    _, log = finish(process, {"TERM": 143, "KILL": -9}.get(event, 1), timeout=60)
    assert "Traceback" not in log and ("want of memory" in log) == (event == "a worker dies")
    assert event == "KILL" or not list(Path().glob(".*.draft"))


def test_each_option_takes_a_corpus_in_one_file(clean):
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


@pytest.mark.parametrize("name", ["held.csv", "held.txt"])
@pytest.mark.parametrize("row", ["{},{}", '"{}","{}"', "7;{};{}", "{}|{}"])
def test_a_table_is_excluded_whatever_its_name(name, row):
    held = [("Да, разбира се, утре.", "Yes, of course."), ("Не, не.", "No, no, no."), *PAIRS[:2]]
    write_lines(name, [row.format(*pair) for pair in held])
    data = prepare("--train", *write_corpus("a", held[:2] + PAIRS), "--exclude", name)
    assert data.manifest.dropped["excluded"] == 4


@pytest.mark.parametrize(("weight", "copies"), [(0.25, 4), (1.5, 2), (0.75, 4), (0.4, 5)])
def test_a_fractional_weight_is_fair_to_every_pair(weight, copies):
    a, b = PAIRS[:40], pairs_of("train")[100:120]
    epochs = pairs_by_copy(
        prepare(
            *["--train", *write_corpus("a", a), "--train", *write_corpus("b", b)],
            *["--weight", "a.bg", weight, "--valid", *sample_corpus("v", 2, "dev")],
        )
    )
    assert [epoch.total() for epoch in epochs] == [40 * weight + 20] * copies
    assert sum(epochs, Counter()) == Counter(a * round(weight * copies) + b * copies)


def subwords(pairs, *arguments, out="out"):
    corpus = ["--train", *write_corpus("a", pairs), "--valid", *sample_corpus("v", 2, "dev")]
    bgnmt("prepare", *corpus, "--recipe", "tiny", "--out", out, *arguments)
    return Prepared(Path(out))


def test_each_copy_has_every_pair_with_slots_and_noise_of_its_own():
    pairs = [(f"{bg} {1000 + n}", f"{en} {1000 + n}") for n, (bg, en) in enumerate(PAIRS[:60])]
    data = subwords(pairs)
    epochs = pairs_by_copy(data)
    assert has_slots(data.tokenizer) and [epoch.total() for epoch in epochs] == [60] * 4
    assert len({frozenset(epoch) for epoch in epochs}) == 4
    varied = sum(epochs, Counter()).keys() - set(pairs)
    assert any(source.islower() for source, _ in varied)
    slots = [[set(side) & set(SLOTS) for side in pair] for pair in varied]
    assert all(source == target for source, target in slots)
    assert sum(bool(source) for source, _ in slots) > 60
    assert data.valid_pairs() == pairs_of("dev")[:2]


@pytest.mark.parametrize("kind", ["bpe", "unigram", "morpheme"])
def test_segmentation_is_sampled_for_each_epoch(kind):
    settings = ["--set", f"tokenizer.kind={kind}", "--set", "train.epochs=5", *WORDS[4:]]
    data = subwords(PAIRS, *settings, "--set", "data.bpe_dropout=0.2")
    assert pairs_by_copy(data) == [Counter(PAIRS)] * 5
    assert len({str(sorted(examples)) for examples in examples_by_copy(data)}) == 5
    assert data.manifest.tokens > subwords(PAIRS, *settings, out="plain").manifest.tokens


def test_a_note_that_the_source_lacks_is_not_learned():
    both = ("в писмена форма. - (DE) Съгласен съм.", "in writing. - (DE) I agree.")
    stray = [(bg, f"in writing. - (DE) {en}") for bg, en in PAIRS[:4]]
    corpus = ["--train", *write_corpus("a", [both, *stray[:2], *PAIRS[4:]])]
    data = prepare(*corpus, "--valid", *write_corpus("v", stray[2:]))
    assert training_pairs(data) == Counter([both, *PAIRS[:2], *PAIRS[4:]])
    assert data.valid_pairs() == stray[2:]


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


def test_directions_that_cannot_be_learned_are_refused(clean):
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
