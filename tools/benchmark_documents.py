"""`translate` on each document format, beside plain text of the same sentences.

    python tools/benchmark_documents.py MODEL --source test.bg [--lines 1 --lines 1000]

In Markdown and HTML, every third sentence has a word in bold. Each time is a whole command's.
"""

import csv
import html
import tempfile
from datetime import timedelta
from pathlib import Path

import click
import polib
import srt
from timing import run_watching_memory

from bgnmt.cli.common import PATH, POSITIVE, Command, print_table, read_columns


def with_bold(lines: list[str], opening: str, closing: str) -> list[str]:
    marked = list(lines)
    for number in range(0, len(lines), 3):
        longest = max(lines[number].split(), key=len)
        marked[number] = lines[number].replace(longest, f"{opening}{longest}{closing}", 1)
    return marked


def write_documents(lines: list[str], folder: Path) -> list[Path]:
    paragraphs = with_bold(list(map(html.escape, lines)), "<b>", "</b>")
    cues = [
        srt.Subtitle(number, timedelta(seconds=9 * number), timedelta(seconds=9 * number + 4), line)
        for number, line in enumerate(lines, start=1)
    ]
    catalogue = polib.POFile()
    for number, line in enumerate(lines):
        catalogue.append(polib.POEntry(msgctxt=str(number), msgid=line))
    texts = {
        "txt": "\n".join(lines),
        "md": "\n\n".join(with_bold(lines, "**", "**")),
        "html": "".join(f"<p>{paragraph}</p>\n" for paragraph in paragraphs),
        "srt": srt.compose(cues),
        "po": str(catalogue),
    }
    for extension, text in texts.items():
        (folder / f"document.{extension}").write_text(text, encoding="utf-8")
    with (folder / "document.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("id", "text"), *enumerate(lines)])
    return [folder / f"document.{extension}" for extension in (*texts, "csv")]


@click.command(cls=Command, help=__doc__)
@click.argument("model", type=PATH)
@click.option("--source", type=PATH, required=True)
@click.option("--lines", "counts", type=POSITIVE, multiple=True, default=[1, 1000])
def main(model: Path, source: Path, counts: tuple[int, ...]) -> None:
    lines = list(filter(str.strip, read_columns([source], [])[0]))
    rows = [["Lines", "Format", "Seconds", "Peak memory, GB"]]
    with tempfile.TemporaryDirectory() as scratch:
        for count in counts:
            for path in write_documents(lines[:count], Path(scratch)):
                column = ["--column", "text"] if path.suffix == ".csv" else []
                seconds, memory = run_watching_memory("translate", model, "-i", path, *column)
                rows.append(
                    [f"{len(lines[:count]):,}", path.suffix, f"{seconds:.1f}", f"{memory:.2f}"]
                )
    print_table(rows)


if __name__ == "__main__":
    main()
