import json
import os
import pty
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from helpers import (
    bgnmt,
    finish,
    options,
    pairs_of,
    refusal,
    sample_corpus,
    start,
    write_corpus,
    write_lines,
)

from bgnmt import Translator, UserError
from bgnmt.text.reading import TextFile
from bgnmt.text.sentences import halving_point

SOURCES, TARGETS = map(list, zip(*pairs_of("test")[:40], strict=True))


def test_tiny_learns_the_sample(translator):
    assert translator.translate(SOURCES) == translator.translate(SOURCES, beam=1) == TARGETS


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_lower_precisions(trained, precision):
    assert Translator.load(trained, precision=precision).translate(SOURCES) == TARGETS


def test_each_line_gives_one_line(trained):
    text = f"\ufeff{SOURCES[0]}\r\n\r\n \t\r\n{SOURCES[1].replace(' ', chr(0x2028))}\n\n"
    Path("in.txt").write_bytes(text.encode())
    bgnmt("translate", trained, "-i", "in.txt", "-o", "out.txt")
    assert Path("out.txt").read_text() == f"{TARGETS[0]}\n\n\n{TARGETS[1]}\n\n"


def test_a_paragraph_is_translated_sentence_by_sentence(translator):
    assert translator.translate([" ".join(SOURCES)]) == [" ".join(TARGETS)]


def test_a_sentence_longer_than_the_context_is_translated_to_its_end(translator):
    line = "; ".join(source[:-1] for source in SOURCES[:30])
    assert len(translator.tokenizer.encode(line)) > 3 * translator.context
    halves = [line[: halving_point(line)], line[halving_point(line) :]]
    assert translator.translate([line]) == [" ".join(translator.translate(halves))]
    assert translator.translate(["я" * 2000, "🙂" * 100])[0]


def test_a_huge_line_is_refused(trained, translator):
    write_lines("in.txt", ["Да.", "дума " * 200_000])
    assert "in.txt, line 2: longer than 1 MB" in refusal("translate", trained, "-i", "in.txt")
    with pytest.raises(UserError, match="1 MB"):
        translator.translate(["дума " * 200_000])


@pytest.mark.parametrize("search", [{"beam": 1}, {"beam": 4}, {"temperature": 1.5, "seed": 3}])
def test_a_batch_does_not_change_a_translation(translator, search):
    lines = [*SOURCES[:6], "Да", "Непознати думи, които моделът никога не е виждал", "книга книга"]
    alone = [translator.translate([line], **search)[0] for line in lines]
    assert translator.translate(lines, **search) == alone


def test_sampling_follows_its_seed(translator):
    first, again, other = (translator.translate(SOURCES, temperature=1, seed=s) for s in (1, 1, 2))
    assert first == again != other


def test_n_best_lists(trained, translator):
    write_lines("in.txt", [SOURCES[0], "", " ".join(SOURCES[:2])])
    out = bgnmt("translate", trained, "-i", "in.txt", "--n-best", 3, "--length-penalty", 0).stdout
    one, blank, two = (json.loads(line)["translations"] for line in out.splitlines())
    assert (one[0]["text"], blank[0]["text"], two[0]["text"]) == (
        TARGETS[0],
        "",
        " ".join(TARGETS[:2]),
    )
    for best in (one, two):
        scores = [translation["score"] for translation in best]
        assert len({translation["text"] for translation in best}) == 3
        assert scores == sorted(scores, reverse=True)
    (scored,) = translator.score(SOURCES[:1], TARGETS[:1])
    assert one[0]["score"] == pytest.approx(scored.log_probability, abs=1e-4)


def test_scoring(trained):
    pairs = [(SOURCES[0], TARGETS[0]), (SOURCES[0], TARGETS[1]), ("дума " * 99, "word"), ("", "")]
    source, target = write_corpus("pairs", [*pairs, pairs[0]])
    out = bgnmt("score", trained, "--source", source, "--target", target).stdout
    right, wrong, too_long, _, again = map(json.loads, out.splitlines())
    assert right["per_token"] > -0.3 > wrong["per_token"]
    assert too_long["log_probability"] is None
    assert again == pytest.approx(right, abs=1e-4)
    assert "look swapped" in refusal("score", trained, "--source", target, "--target", source)


def test_ensembles(trained, data):
    bgnmt("consolidate", trained, "--average", 2, "--out", "other")
    assert Translator.load(trained, "other").translate(SOURCES) == TARGETS
    bgnmt("train", "--data", data, "--run", "run", "--stop-after", 5)
    assert "one tokenizer" in refusal("translate", trained, "run", "-i", os.devnull)


def test_a_word_model_carries_unknown_names_over_and_never_writes_unk():
    names = [f"{a}{b}ев" for a in "БВГДЗКЛМНПРСТ" for b in ("ан", "ин", "ол", "ур", "ем", "ок")]
    pairs = [(f"Господин {name} дойде.", f"Mr X{n} came.") for n, name in enumerate(names)]
    settings = {"tokenizer.kind": "word", "train.steps": 30, "train.validate_every": 30}
    bgnmt("prepare", "--train", *write_corpus("a", pairs), "--recipe", "tiny", *options(settings))
    bgnmt("train")
    lines = ["Господин Щерев дойде.", "Господин 42 дойде.", "Господин някой дойде."]
    assert Translator.load("runs/tiny").translate(lines) == [
        "Mr Shterev came.",
        "Mr 42 came.",
        "Mr came.",
    ]


def test_a_slow_pipe_is_answered_and_a_closed_one_ends_quietly(trained):
    process = start("bgnmt", "translate", trained, stdin=subprocess.PIPE)
    for source, target in zip(SOURCES[:2], TARGETS, strict=False):
        print(source, file=process.stdin, flush=True)
        assert process.stdout.readline() == target + "\n"
    process.stdout.close()
    print(SOURCES[2], file=process.stdin, flush=True)
    assert process.wait(30) == 128 + signal.SIGPIPE
    assert process.stderr.read() == ""


def test_a_terminal_gets_a_prompt(trained):
    ours, theirs = pty.openpty()
    process = start("bgnmt", "translate", trained, stdin=theirs, stdout=theirs)
    shown = b""
    for expected, answer in [
        (b"bg> ", f"{SOURCES[0]}\n"),
        (TARGETS[0].encode(), ""),
        (b"bg> ", "\x04"),
    ]:
        while expected not in shown:
            shown += os.read(ours, 1000)
        shown = shown.partition(expected)[2]
        os.write(ours, answer.encode())
    finish(process, timeout=30)


def test_the_users_files_survive(trained):
    source, _ = sample_corpus("a", 3)
    before = source.read_bytes()
    Path("link").symlink_to(source)
    assert "also an input" in refusal("translate", trained, "-i", source, "-o", "link")
    Path("bad").write_bytes(b"ok\n\xff\n")
    assert "line 2" in refusal("translate", trained, "-i", "bad", "-o", source)
    assert source.read_bytes() == before


def test_files_behind_the_standard_streams_survive(trained):
    document, log = write_lines("doc", SOURCES[:1]), write_lines("log", ["earlier"])
    with document.open() as stdin:
        _, error = finish(start("bgnmt", "translate", trained, "-o", "doc", stdin=stdin), status=1)
    assert "also an input" in error
    with log.open("a") as stdout:
        finish(start("bgnmt", "translate", trained, "-i", "doc", "-o", "log", stdout=stdout))
    assert log.read_text() == f"earlier\n{TARGETS[0]}\n"


def test_a_damaged_or_newer_model_is_refused(trained):
    shutil.copytree(trained / "model", "model")
    weights, config = Path("model/model.safetensors"), Path("model/config.json")
    weights.write_bytes(weights.read_bytes()[:-1] + b"?")
    assert "model.safetensors is missing, cut short or altered" in refusal("translate", "model")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"format_version": 99}))
    assert "Upgrade bgnmt" in refusal("translate", "model")
    assert "nowhere is not a folder" in refusal("translate", "nowhere")


def test_one_string_is_not_taken_for_lines(translator):
    with pytest.raises(UserError, match="list of lines"):
        translator.translate("Да.")


@pytest.mark.parametrize(
    "layout", ["1. {}", "1.2 {}", "• {}", "> - {}", "## {}", "(12) {}", '"{}"', "- «{}»"]
)
def test_list_markers_and_enclosing_quotes_survive(translator, layout):
    assert translator.translate([layout.format(SOURCES[0])]) == [layout.format(TARGETS[0])]


def test_text_in_another_alphabet_is_copied_with_a_warning(trained):
    write_lines("in.txt", [*TARGETS[:3], "https://пример.бг/а"])
    result = bgnmt("translate", trained, "-i", "in.txt")
    assert result.stdout == Path("in.txt").read_text()
    assert "was copied" in result.stderr


@pytest.mark.parametrize("name", ["out.gz", "out.xz"])
def test_output_is_compressed_as_its_name_says(trained, name):
    bgnmt("translate", trained, "-i", write_lines("in.txt", SOURCES), "-o", name)
    assert list(TextFile(Path(name)).lines()) == TARGETS


def test_lines_without_words_are_kept_as_they_are(translator):
    lines = ["* * *", "- 12 -", "🙂", f"\x1b[32m{SOURCES[0]}\x1b[0m"]
    assert translator.translate(lines) == [*lines[:3], TARGETS[0]]
