import logging
import re

import pytest

from bgnmt.progress import Progress


@pytest.fixture
def lines(caplog, monkeypatch):
    """A log in which every advance is due for a line, whatever a command has done to logging."""
    monkeypatch.setattr("bgnmt.progress.SECONDS_BETWEEN_LINES", -1)
    monkeypatch.setattr("sys.stderr.isatty", lambda: False)
    log = logging.getLogger("bgnmt.progress")
    monkeypatch.setattr(log, "handlers", [caplog.handler])
    monkeypatch.setattr(log, "propagate", False)
    caplog.set_level(logging.INFO, log.name)
    return caplog


def test_a_log_gets_the_count_the_time_left_and_the_note(lines):
    with Progress("Training", "steps", total=3000, done=1000) as progress:
        progress.note = "loss 2.5"
        progress.advance(500)
    (line,) = lines.messages
    assert re.fullmatch(r"Training: 1,500/3,000 steps, [\d:]+ left, loss 2\.5", line)


@pytest.mark.parametrize(("shown", "expected"), [(True, ["Reading: 1 pairs"]), (False, [])])
def test_work_of_unknown_size_is_only_counted(lines, shown, expected):
    with Progress("Reading", "pairs", shown=shown) as progress:
        progress.advance()
    assert lines.messages == expected
