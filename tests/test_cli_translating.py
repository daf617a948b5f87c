"""What `bgnmt translate` adds to `Translator`: documents, flags and warnings."""

import gzip
import json
from pathlib import Path

import pytest
from helpers import bgnmt, pairs_of, refusal, write_lines

from bgnmt.cli.translating import FORMATS
from bgnmt.translating import documents

SOURCES, TARGETS = map(list, zip(*pairs_of("test")[:12], strict=True))
ENGLISH = "This line is in English already."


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
