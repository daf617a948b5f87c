"""Turning Ctrl-C, TERM and USR1 into a request that the training loop can honour."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class StopRequest:
    made: bool = False


@contextmanager
def catch_stop_signals() -> Iterator[StopRequest]:
    """Enter this before importing torch: a signal during that wait would kill the process."""
    request = StopRequest()

    def on_signal(number: int, _frame: object) -> None:
        request.made = True
        if number == signal.SIGINT:  # a second Ctrl-C does not wait for the save
            signal.signal(signal.SIGINT, signal.SIG_DFL)

    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
    previous = {number: signal.signal(number, on_signal) for number in numbers}
    try:
        yield request
    finally:
        if not request.made:  # signals come in bursts, and the rest must not spoil an orderly exit
            for number, handler in previous.items():
                signal.signal(number, handler)
