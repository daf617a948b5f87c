import os
from pathlib import Path

import pytest
from helpers import finish, shell, start, write_lines

SCORE_FILES = ["evaluate", "--hypotheses", "a", "--reference", "b"]


@pytest.fixture
def broken_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


def test_output_that_nobody_reads_is_no_success(broken_pipe):
    assert finish(start("bgnmt", "recipe", stdout=broken_pipe), status=141)[1] == ""


def test_a_log_that_nobody_reads_costs_no_work(broken_pipe):
    write_lines("a", ["едно две три четири"])
    write_lines("b", ["one two three four"])
    out, _ = shell("bgnmt", *SCORE_FILES, "--report", "report.html", stderr=broken_pipe)
    assert "BLEU 0.00" in out and Path("report.html").exists()
