"""The command that cleans a corpus with a model."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from bgnmt.cli.common import PATH, device_option, output
from bgnmt.cli.data import PairsOption, TextCommand, corpus_options, dropped_option, gather_inputs
from bgnmt.cli.translating import load_translator
from bgnmt.errors import UserError


@click.command("filter", cls=TextCommand)
@click.argument("models", nargs=-1, required=True, type=PATH, metavar="MODEL...")
@corpus_options
@click.option(
    "-o",
    "--out",
    cls=PairsOption,
    required=True,
    help="Where the kept pairs go: two text files, or one that is named .jsonl.",
)
@click.option(
    "--keep",
    type=click.FloatRange(0, 1, min_open=True),
    metavar="SHARE",
    help="Keep at most this share of the pairs, those that score best.",
)
@dropped_option
@device_option
def filter_corpus(
    models: tuple[Path, ...],
    out: tuple[Path, Path],
    keep: float | None,
    dropped: Path | None,
    device: str | None,
    **given: Any,
) -> None:
    """Write the pairs of a noisy corpus that are worth training on.

    Each MODEL scores each pair, in both directions if it knows both.
    """
    from bgnmt import storage
    from bgnmt.corpora.formats import is_corpus_file
    from bgnmt.filtering import filter_pairs
    from bgnmt.text.reading import TextFile

    inputs, paths = gather_inputs(given), list(dict.fromkeys(out))
    as_json = len(paths) == 1
    is_json_file = as_json and TextFile(paths[0]).suffix == ".jsonl"
    are_text_files = not as_json and not any(map(is_corpus_file, paths))
    if not is_json_file and not are_text_files:
        raise UserError("-o takes two files of plain text, or one that is named .jsonl.")
    outputs = [*paths, dropped] if dropped else paths
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise UserError("Each output needs a name of its own.")
    with ExitStack() as stack:
        files = [stack.enter_context(output(path, inputs.paths())) for path in outputs]
        # The text waits beside the output if it can, since /tmp is small on clusters.
        is_device = paths[0].exists() and not paths[0].is_file()
        beside = Path("filter") if is_device else paths[0]
        scratch = stack.enter_context(storage.scratch_folder(beside))
        translators = [load_translator([model], device, "fp32") for model in models]
        selection = filter_pairs(translators, inputs.train, scratch, keep)
        languages = inputs.train[0].language_pair(selection.settings)
        for pair in selection.pairs():
            record = dict(zip(languages, pair, strict=True))
            lines = [json.dumps(record, ensure_ascii=False)] if as_json else pair
            for file, line in zip(files, lines, strict=False):
                file.write(f"{line}\n".encode())
        if dropped:
            selection.list_dropped(files[-1])
    click.echo(f"Kept {selection.keep.sum():,} of {len(selection.keep):,} pairs.", err=True)
    for reason, count in selection.dropped().items():
        click.echo(f"Dropped {count:,} {reason}.", err=True)
