"""Progress on standard error: a bar on a terminal, and a plain line now and then in a log."""

import logging
import sys
import time
from typing import Self

from tqdm import tqdm

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 15


class Progress:
    """Counts finished work, and estimates the time that is left of `total`."""

    def __init__(
        self, label: str, unit: str, total: int | None = None, done: int = 0, shown: bool = True
    ) -> None:
        self.label, self.unit, self.total, self.shown = label, unit, total, shown
        self.done = self.done_at_start = done
        self.note = ""
        self.started = self.last_line = time.monotonic()
        self.bar = tqdm(
            desc=label,
            unit=f" {unit}",
            total=total,
            initial=done,
            bar_format="{desc} {bar} {n_fmt}/{total_fmt}, {remaining} left{postfix}"
            if total
            else None,
            delay=0.5,
            leave=False,
            dynamic_ncols=True,
            disable=not (shown and sys.stderr.isatty() and log.isEnabledFor(logging.INFO)),
        )

    def advance(self, count: int = 1) -> None:
        """Add to what is done."""
        self.done += count
        if not self.bar.disable:
            self.bar.set_postfix_str(self.note, refresh=False)
            self.bar.update(count)
        elif self.shown and time.monotonic() - self.last_line > SECONDS_BETWEEN_LINES:
            self.last_line = time.monotonic()
            log.info(self._line())

    def _line(self) -> str:
        if not self.total:
            return f"{self.label}: {self.done:,} {self.unit}"
        pace = (self.last_line - self.started) / max(1, self.done - self.done_at_start)
        left = tqdm.format_interval(pace * (self.total - self.done))
        line = f"{self.label}: {self.done:,}/{self.total:,} {self.unit}, {left} left"
        return f"{line}, {self.note}" if self.note else line

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.bar.close()
