from queue import SimpleQueue

import pytest

from bgnmt.text.windows import WINDOW_CHARACTERS, WINDOW_LINES, windows, with_pauses


def test_a_window_ends_when_it_is_full_or_at_a_pause():
    assert list(map(len, windows(["a"] * (WINDOW_LINES + 1)))) == [WINDOW_LINES, 1]
    assert list(map(len, windows(["a" * (WINDOW_CHARACTERS // 2)] * 3))) == [2, 1]
    assert list(windows([None, "a", "", None, None, "b"])) == [["a", ""], ["b"]]


def test_a_pipe_pauses_until_its_next_line():
    pipe = SimpleQueue()
    lines = with_pauses(iter(pipe.get, "end"))
    assert next(lines) is None
    pipe.put("a")
    pipe.put("end")
    assert list(filter(None, lines)) == ["a"]


def test_an_error_in_reading_reaches_the_reader():
    with pytest.raises(UnicodeDecodeError):
        list(with_pauses(map(bytes.decode, [b"a", b"\xff"])))
