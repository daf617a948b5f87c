import json
from pathlib import Path

import pytest
from helpers import bgnmt, pairs_of, refusal, write_corpus, write_lines
from sample_systems import TARGETS, evaluate

from bgnmt import UserError
from bgnmt.evaluation import systems


@pytest.mark.parametrize(
    ("ending", "notice"), [(" .", "is tokenised"), ("&quot;", "holds escapes")]
)
def test_tokenised_or_escaped_text_gets_a_line(ending, notice):
    write_lines("odd", [line[:-1] + ending for line in TARGETS])
    for command in (["evaluate", "--hypotheses", "odd"], ["compare", "good", "odd"]):
        assert bgnmt(*command, "--reference", "ref").stderr.count(f"text of odd {notice}") == 1
    assert bgnmt("evaluate", "--hypotheses", "good", "--reference", "ref").stderr == ""


def test_a_corpus_file_is_a_test_set(trained):
    pairs = pairs_of("test")[:80]
    source, reference = write_corpus("test", pairs)
    write_lines("test.jsonl", [json.dumps({"translation": {"en": e, "bg": b}}) for b, e in pairs])
    write_lines("test.tsv", [f"{n}\t{e}\t{b}" for n, (b, e) in enumerate(pairs)])
    corpora = [["--corpus", "test.jsonl"], ["--corpus", "test.tsv", "--columns", "3,2"]]
    for system, corpus in [([trained], corpora[0]), (["--hypotheses", "poor"], corpora[1])]:
        plain = evaluate(*system, "--source", source, "--reference", reference)
        assert evaluate(*system, *corpus) == plain
    scores = bgnmt("score", trained, "--source", source, "--target", reference).stdout
    assert bgnmt("score", trained, *corpora[1]).stdout == scores
    assert "holds both" in refusal("evaluate", "--hypotheses", "good", "--reference", "test.jsonl")
    write_lines("short", TARGETS[1:])
    assert "test.jsonl has 80, short has 79" in refusal(
        "evaluate", "--hypotheses", "short", *corpora[0]
    )


def test_lists_of_different_lengths_are_refused():
    with pytest.raises(UserError, match="the hypotheses has 79, the reference has 80"):
        systems.evaluate(hypotheses=TARGETS[1:], references=[TARGETS])


def test_windows_files_score_as_clean_ones():
    Path("windows").write_bytes(
        Path("good").read_text().replace("\n", "\r\n").encode("utf-8-sig") + b"\r\n"
    )
    assert evaluate("--hypotheses", "windows", "--reference", "ref") == evaluate(
        "--hypotheses", "good", "--reference", "ref"
    )


def test_files_of_different_lengths_are_refused():
    write_lines("short", TARGETS[:-1])
    assert "short has 79, ref has 80" in refusal(
        "evaluate", "--hypotheses", "short", "--reference", "ref"
    )
