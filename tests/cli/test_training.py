from pathlib import Path

import pytest
from helpers import refusal

from bgnmt.cli.training import INTERRUPTED, status_when_stopped


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--sample --data a", "not both"),
        ("--ranks 2", "--ranks has no effect without --dry-run"),
        ("--stop-after 0", "--stop-after"),
    ],
)
def test_mistakes_are_named(words, message):
    assert message in refusal("train", *words.split())


def test_a_stop_is_told_by_a_file_if_one_can_be_written(monkeypatch):
    monkeypatch.delenv("BGNMT_STOPPED_FILE", raising=False)
    assert status_when_stopped() == INTERRUPTED
    monkeypatch.setenv("BGNMT_STOPPED_FILE", "missing/stopped")
    assert status_when_stopped() == INTERRUPTED
    monkeypatch.setenv("BGNMT_STOPPED_FILE", "stopped")
    assert status_when_stopped() == 0 and Path("stopped").exists()
