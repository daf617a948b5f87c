"""Taking a text some lines at a time: enough to batch them by length, and a bound on memory."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

Item = TypeVar("Item")

WINDOW_LINES = 4096
WINDOW_CHARACTERS = 2**21
PIPE_WAIT_SECONDS = 0.005


def windows(
    lines: Iterable[Item | None], characters: Callable[[Any], int] = len
) -> Iterator[list[Item]]:
    """Group lines, or other items whose `characters` can be counted. None ends a group early."""
    window, size = [], 0
    for line in lines:
        if line is not None:
            window.append(line)
            size += characters(line)
        if window and (line is None or len(window) >= WINDOW_LINES or size >= WINDOW_CHARACTERS):
            yield window
            window, size = [], 0
    if window:
        yield window


def with_pauses(lines: Iterator[str]) -> Iterator[str | None]:
    """Yield the lines of a pipe, and None each time that the next is not there yet."""
    arrived: queue.Queue[str | Exception] = queue.Queue(maxsize=256)

    def read() -> None:
        try:
            while True:
                arrived.put(next(lines))
        except Exception as ending:  # StopIteration, or an error for the main thread to raise
            arrived.put(ending)

    threading.Thread(target=read, daemon=True).start()
    while True:
        try:
            item = arrived.get(timeout=PIPE_WAIT_SECONDS)
        except queue.Empty:
            yield None
            item = arrived.get()
        if isinstance(item, StopIteration):
            return
        if isinstance(item, Exception):
            raise item
        yield item
