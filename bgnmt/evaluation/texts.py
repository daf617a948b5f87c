"""Reading a test set and its translations, from files or from lists of lines."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bgnmt.corpora.formats import read_pairs, refuse_corpus_file
from bgnmt.errors import UserError
from bgnmt.text.cleaning import tokenized_notice
from bgnmt.text.reading import TextFile, aligned_lines
from bgnmt.text.scripts import script_of_text

log = logging.getLogger(__name__)

File = str | os.PathLike[str] | TextFile
Text = File | Sequence[str]  # a file with a sentence on each line, or those lines


class Texts(NamedTuple):
    """Lines that align. There may be no `sources`."""

    sources: list[str]
    references: list[list[str]]
    systems: list[list[str]]


@dataclass(frozen=True)
class _Lines(TextFile):
    """Lines that are already read, in the place of a file."""

    name: str = ""
    given: Sequence[str] = ()

    def __str__(self) -> str:
        return self.name

    def lines(self, refuse_huge: bool = True) -> Iterator[str]:
        return iter(self.given)


def read_texts(
    source: Text | None,
    references: Sequence[Text],
    systems: Sequence[Text],
    corpus: File | None,
    languages: tuple[str, str],
    columns: tuple[str, str] | None,
) -> Texts:
    """Read texts of one length. A `corpus` file holds the sources and the first reference."""
    if corpus and source is not None:
        raise UserError("Give --corpus or --source, not both.")
    if columns and not corpus:
        raise UserError("--columns has no effect without --corpus.")
    if not corpus and not references:
        raise UserError("Give --reference, or --corpus for a file with both languages.")
    source_files = [] if source is None else [_as_file(source, "the source")]
    reference_files = [_as_file(text, "the reference") for text in references]
    system_files = [_as_file(text, "the hypotheses") for text in systems]
    for file in source_files + reference_files + system_files:
        refuse_corpus_file(file)
    if corpus:
        file = _as_file(corpus, "the corpus")
        pairs = list(read_pairs([file], languages, columns))
        sides = [_Lines(None, name=str(file), given=[p[side] for p in pairs]) for side in (0, 1)]
        source_files, reference_files = [sides[0]], [sides[1], *reference_files]

    # A file that is named twice is read once, since it may be a pipe.
    files = list({_identity(f): f for f in source_files + system_files + reference_files}.values())
    rows = list(aligned_lines(files))
    if not rows:
        raise UserError(f"There is no text in {files[0]}.")
    lines = {_identity(file): [row[n] for row in rows] for n, file in enumerate(files)}
    for file in files:
        if notice := tokenized_notice(lines[_identity(file)], str(file)):
            log.warning(notice)
    texts = Texts(
        lines[_identity(source_files[0])] if source_files else [],
        [lines[_identity(file)] for file in reference_files],
        [lines[_identity(file)] for file in system_files],
    )
    for file, system in zip(system_files, texts.systems, strict=True):
        if (script := script_of_text(system)) and script != script_of_text(texts.references[0]):
            log.warning(f"{file} is in {script} letters, unlike the reference.")
    return texts


def _as_file(text: Text, name: str) -> TextFile:
    if isinstance(text, TextFile):
        return text
    if isinstance(text, str | os.PathLike):
        return TextFile(Path(text))
    return _Lines(None, name=name, given=text)


def _identity(file: TextFile) -> object:
    return id(file) if isinstance(file, _Lines) else file
