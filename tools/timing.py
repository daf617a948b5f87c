"""What the benchmarks of whole commands share: timing one, and growing a corpus for it."""

import random
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import click
import psutil

BIN = Path(sys.executable).parent


def run(program: str, *arguments: object) -> float:
    """Return the seconds that a command takes."""
    start = time.perf_counter()
    subprocess.run([BIN / program, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


def run_watching_memory(*arguments: object) -> tuple[float, float]:
    """Return a bgnmt command's seconds, and the most GB that it and its workers held together."""
    start, peak = time.perf_counter(), 0
    with psutil.Popen([BIN / "bgnmt", *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children()]))
            time.sleep(0.05)
    if process.returncode:
        raise click.ClickException(f"bgnmt {arguments[0]} failed.")
    return time.perf_counter() - start, peak / 1e9


def write_corpus(columns: list[list[str]], pairs: int, folder: Path) -> list[Path]:
    """Write `pairs` pairs. Once the given ones run out, they are spliced from halves of those."""
    paths = [folder / "corpus.bg", folder / "corpus.en"]
    for lines, path in zip(columns, paths, strict=True):
        cuts = [line.find(" ", len(line) // 2) for line in lines]
        order = random.Random(0).sample(range(len(lines)), len(lines))
        with path.open("w", encoding="utf-8") as file:
            for number in range(pairs):
                turn, place = divmod(number, len(lines))
                a, b = order[place], order[(place + turn) % len(lines)]
                file.write(f"{lines[a][: cuts[a]]}{lines[b][cuts[b] :]}\n")
    return paths
