"""The server's throughput with concurrent callers, beside `Translator`'s on the same lines.

    python tools/benchmark_server.py MODEL --source test.bg [--callers 32] [--rounds 3]

Each caller sends one line, waits for its translation, and sends the next. The model is loaded and
warm in both cases. CPU seconds are those of the server alone, and hold on a busy machine too.
"""

import http.client
import json
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import click
import psutil
from timing import BIN

from bgnmt.cli.common import PATH, POSITIVE, Command, model_options, print_table, read_columns
from bgnmt.cli.translating import load_translator


def call(address: str, fields: dict[str, str], lines: list[str]) -> list[float]:
    """Translate the lines one by one, until none is left. Return the seconds that each took."""
    connection, waits = http.client.HTTPConnection(address), list[float]()
    while True:
        try:
            body = json.dumps({"q": lines.pop(), **fields}).encode()
        except IndexError:
            return waits
        start = time.perf_counter()
        connection.request("POST", "/translate", body, {"Content-Type": "application/json"})
        if "translatedText" not in (answer := json.load(connection.getresponse())):
            raise click.ClickException(answer["error"])
        waits.append(time.perf_counter() - start)


@click.command(cls=Command, help=__doc__)
@click.argument("model", type=PATH)
@click.option("--source", type=PATH, required=True)
@click.option("--callers", type=POSITIVE, default=32, show_default=True)
@click.option("--rounds", type=POSITIVE, default=3, show_default=True)
@model_options
def main(
    model: Path, source: Path, callers: int, rounds: int, device: str | None, precision: str
) -> None:
    (lines,) = read_columns([source], [])
    rows = [["Way", "Lines/s", "Lines per CPU second", "Median wait, s", "Memory, GB"]]

    def rates(start: float, cpu_seconds: float) -> list[str]:
        return [f"{len(lines) / s:.1f}" for s in (time.perf_counter() - start, cpu_seconds)]

    translator = load_translator([model], device, precision)
    translator.n_best(lines[:callers], 1)
    start, cpu = time.perf_counter(), time.process_time()
    translator.n_best(lines, 1)
    rows.append(["Translator", *rates(start, time.process_time() - cpu), "", ""])

    command = [BIN / "bgnmt", "serve", model, "--port", "0", "--precision", precision]
    command += ["--device", device] if device else []
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            if not (address := re.search(r"http://(.*)/", message := server.stderr.readline())):
                raise click.ClickException(message)
            fields = dict(zip(("source", "target"), translator.direction(), strict=True))
            caller = partial(call, address[1], fields)
            caller(lines[:1])
            for number in range(1, rounds + 1):
                start, cpu = time.perf_counter(), sum(server.cpu_times()[:2])
                with ThreadPoolExecutor(callers) as threads:
                    each = threads.map(caller, [lines[::-1]] * callers)  # they share one list
                    waits = sorted(wait for waits in each for wait in waits)
                speeds = rates(start, sum(server.cpu_times()[:2]) - cpu)
                wait, memory = waits[len(waits) // 2], server.memory_info().rss / 1e9
                rows.append([f"serve, round {number}", *speeds, f"{wait:.2f}", f"{memory:.2f}"])
        finally:
            server.terminate()
    print_table(rows)


if __name__ == "__main__":
    main()
