"""Having a model write one side of a corpus, in parts, so that a stopped job loses little."""

import json
import math
import time
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from bgnmt import storage
from bgnmt.progress import Progress
from bgnmt.text.loops import has_loop
from bgnmt.text.numbers import find_numbers
from bgnmt.text.windows import windows
from bgnmt.training.signals import StopRequest
from bgnmt.translating.doubts import is_short, severity
from bgnmt.translating.translator import Translator


class Written(storage.Record):
    """How far the writing of a corpus has come."""

    lines: int = 0  # of the text, translated
    size: int = 0  # of the corpus, in bytes
    seconds: float = 0


def write_corpus(
    path: Path,
    lines: Iterable[str],
    translator: Translator,
    stop: StopRequest,
    quickly: bool = False,
    minutes: float = math.inf,
) -> float:
    """Translate lines into the JSON Lines file `path`, or go on with that. Return the minutes.

    It ends early on a signal, or when `minutes` have passed. Faulty translations are left out.
    To translate `quickly` is to search greedily, and not to try again after a fault.
    """
    record = path.with_suffix(".json")
    written = Written.read(record) if record.exists() else Written()
    started = time.monotonic() - written.seconds
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file, Progress("Translating", "lines", done=written.lines) as progress:
        file.truncate(written.size)  # a job may have been killed in the middle of a part
        for window in windows(islice(lines, written.lines, None)):
            if stop.made or written.seconds > 60 * minutes:
                break
            found = translator.n_best(window, 1, beam=1 if quickly else None, raw=quickly)
            for line, (best,) in zip(window, found, strict=True):
                if not (severity(best.doubts) or (quickly and _has_fault(line, best.text))):
                    pair = dict(zip(translator.direction(), (line, best.text), strict=True))
                    file.write(f"{json.dumps(pair, ensure_ascii=False)}\n".encode())
            file.flush()
            storage.flush_to_disk(path)
            progress.advance(len(window))
            seconds = time.monotonic() - started
            written = Written(lines=progress.done, size=path.stat().st_size, seconds=seconds)
            written.write(record)
    return written.seconds / 60


def _has_fault(line: str, translation: str) -> bool:
    has_other_numbers = set(find_numbers(line)) != set(find_numbers(translation))
    return has_other_numbers or has_loop(line, translation) or is_short(line, translation)
