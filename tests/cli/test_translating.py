"""What `bgnmt translate` and `bgnmt score` add to `Translator`: files, flags and warnings."""

import gzip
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
    pairs_of,
    refusal,
    sample_corpus,
    start,
    write_corpus,
    write_lines,
)

from bgnmt.cli.translating import FORMATS
from bgnmt.text.reading import TextFile
from bgnmt.translating import documents

SOURCES, TARGETS = map(list, zip(*pairs_of("test")[:12], strict=True))
ENGLISH = "This line is in English already."


def test_each_line_gives_one_line(trained):
    text = f"\ufeff{SOURCES[0]}\r\n\r\n \t\r\n{SOURCES[1].replace(' ', chr(0x2028))}\n\n"
    Path("in.txt").write_bytes(text.encode())
    bgnmt("translate", trained, "-i", "in.txt", "-o", "out.txt")
    assert Path("out.txt").read_text() == f"{TARGETS[0]}\n\n\n{TARGETS[1]}\n\n"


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


def test_text_in_another_alphabet_is_copied_with_a_warning(trained):
    write_lines("in.txt", [*TARGETS[:3], "https://пример.бг/а"])
    result = bgnmt("translate", trained, "-i", "in.txt")
    assert result.stdout == Path("in.txt").read_text()
    assert "was copied" in result.stderr


@pytest.mark.parametrize("name", ["out.gz", "out.xz"])
def test_output_is_compressed_as_its_name_says(trained, name):
    bgnmt("translate", trained, "-i", write_lines("in.txt", SOURCES), "-o", name)
    assert list(TextFile(Path(name)).lines()) == TARGETS


def test_the_command_offers_every_format():
    assert set(FORMATS) == {"text", *documents.FORMATS}


@pytest.mark.parametrize(
    ("name", "template", "flags"),
    [
        ("a.md", "# {}\n\n```\nкод\n```\n\n* **{}**\n", []),
        ("A.HTM", "<h1>{}</h1>\r\n<pre>код</pre><p><a href='а'>{}</a></p>", []),
        ("a.srt", "1\n00:00:01,000 --> 00:00:02,000\n- {}\n- {}\n", []),
        ("a.po", 'msgid ""\nmsgstr "Language: {code}\\n"\n\nmsgid "a"\nmsgstr "{} {}"\n', []),
        ("a.csv", 'име;текст\nедно;"{}"\nдве;"{}"\n', ["--column", "текст"]),
        ("a.txt", "<p>{}<p>{}", ["--format", "html"]),
        ("a.md", "    {}\n\t{}\n", ["--format", "text"]),
    ],
)
def test_a_document_keeps_all_but_its_prose(trained, name, template, flags):
    Path(name).write_bytes(template.format(*SOURCES, code="bg").encode())
    bgnmt("translate", trained, "-i", name, "-o", "out", *flags)
    assert Path("out").read_bytes() == template.format(*TARGETS, code="en").encode()


def test_a_compressed_document_in_another_encoding(trained):
    Path("a.html.gz").write_bytes(gzip.compress(f"<p>{SOURCES[0]}</p>".encode("cp1251")))
    result = bgnmt("translate", trained, "-i", "a.html.gz", "--encoding", "windows-1251")
    assert result.stdout == f"<p>{TARGETS[0]}</p>"


def test_wrapped_text_gets_advice_that_works(trained):
    text, lines = " ".join(SOURCES), []
    while text:  # break each line before a small letter, near column 70
        places = [n for n in range(45, 72) if text[n : n + 1] == " " and text[n + 1].islower()]
        cut = max(places) if len(text) > 72 else len(text)
        lines, text = [*lines, text[:cut]], text[cut + 1 :]
    command = ["translate", trained, "-i", write_lines("a.txt", lines)]
    assert bgnmt(*command).stderr.count("--format paragraphs") == 1
    result = bgnmt(*command, "--format", "paragraphs")
    assert (result.stdout, result.stderr) == (" ".join(TARGETS) + "\n", "")


def test_doubtful_lines_are_numbered_across_windows_and_marked_in_json(trained, monkeypatch):
    monkeypatch.setattr("bgnmt.text.windows.WINDOW_LINES", 2)
    write_lines("a.txt", [*SOURCES[:2], "", ENGLISH])
    result = bgnmt("translate", trained, "-i", "a.txt", "--n-best", 1)
    doubts = [json.loads(line)["translations"][0]["doubts"] for line in result.stdout.splitlines()]
    assert list(map(len, doubts)) == [0, 0, 0, 1]
    assert result.stderr == f"Warning: Line 4: {doubts[3][0]}.\n"
    write_lines("a.md", ["```", "код", "```", SOURCES[0], "", f"> {ENGLISH}"])
    assert "Line 6: " in bgnmt("translate", trained, "-i", "a.md").stderr


@pytest.mark.parametrize(("name", "value"), [("top_k", 50), ("top_p", 0.9999)])
def test_sampling_flags_reach_the_translator(trained, translator, name, value):
    flags = ["--" + name.replace("_", "-"), value, "--temperature", 3, "--seed", 5]
    out = bgnmt("translate", trained, "-i", write_lines("a", SOURCES[:3]), *flags).stdout
    assert out.splitlines() == translator.translate(
        SOURCES[:3], temperature=3, seed=5, **{name: value}
    )


def test_a_glossary_applies_to_documents(trained):
    Path("terms.tsv").write_bytes("книга\tcodex\n".encode("cp1251"))
    write_lines("a.md", ["# Жената купува книга."])
    flags = ["--glossary", "terms.tsv", "--encoding", "terms.tsv=cp1251"]
    assert "codex" in bgnmt("translate", trained, "-i", "a.md", *flags).stdout
    assert "also an input" in refusal("translate", trained, "-i", "a.md", *flags, "-o", "terms.tsv")


def test_a_language_that_the_model_lacks_is_refused(trained):
    source, target = write_lines("a", SOURCES), write_lines("b", TARGETS)
    for command in [
        ["translate", trained, "-i", write_lines("empty", [])],
        ["score", trained, "--source", source, "--target", target],
        ["evaluate", trained, "--source", source, "--reference", target],
        ["compare", trained, target, "--source", source, "--reference", target],
    ]:
        assert "not into de" in refusal(*command, "--to", "de")
