"""The text that a user hands to `prepare`, as a record that the prepared data keeps."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from bgnmt import storage
from bgnmt.corpora.formats import holds_records, read_pairs
from bgnmt.corpora.tables import Pair, parse_table, refuse_markup
from bgnmt.errors import UserError
from bgnmt.recipe import DataSettings
from bgnmt.text.reading import TextFile

# Prose has a space after a comma or a semicolon, unless that stands between digits.
_CELL_BOUNDARY = re.compile(r"[\t|]|(?<!\d)[,;](?! )|[,;](?![ \d])")


@dataclass(frozen=True)
class Corpus:
    """Two files that align line by line, or one that holds both languages."""

    files: tuple[TextFile, ...]
    columns: Pair | None = None
    languages: Pair | None = None  # if they are not the recipe's
    weight: float = 1
    back_translated: bool = False
    is_reversed: bool = field(default=False, repr=False)  # the files hold the target first

    def __str__(self) -> str:
        return " and ".join(map(str, self.files))

    def language_pair(self, settings: DataSettings) -> Pair:
        """Return the languages of the source and of the target."""
        return self.languages or (settings.source, settings.target)

    def pairs(self, settings: DataSettings) -> Iterator[Pair]:
        """Yield the pairs as they are written."""
        source, target = self.language_pair(settings)
        if self.is_reversed:
            return (pair[::-1] for pair in read_pairs(self.files, (target, source), self.columns))
        return read_pairs(self.files, (source, target), self.columns)

    def reversed(self, settings: DataSettings) -> "Corpus":
        """Return the same text for the opposite direction."""
        source, target = self.language_pair(settings)
        return replace(self, languages=(target, source), is_reversed=not self.is_reversed)

    def by_file(self) -> list["Corpus"]:
        """Return each file on its own, as `Inputs.exclude` takes them."""
        return [replace(self, files=(file,)) for file in self.files]

    def sentences(self, settings: DataSettings) -> set[str]:
        """Return all that may be a sentence of one file, even if it is a table by another name."""
        (file,) = self.files
        if holds_records(file):
            found = {sentence for pair in self.pairs(settings) for sentence in pair}
        else:
            lines = list(file.lines())
            refuse_markup(file, next(filter(str.strip, lines), ""))
            found = {part for line in lines for part in (line, *_CELL_BOUNDARY.split(line))}
            found.update(cell for line in lines for cell in line.split("\t"))
            with suppress(UserError):  # then it is no table
                found.update(cell for _, row in parse_table("", iter(lines)) for cell in row)
        found = set(filter(str.strip, found))
        if not found:
            raise UserError(f"There is no text in {file}, so it would exclude nothing.")
        return found


@dataclass(frozen=True)
class Inputs:
    """Everything that `prepare` reads."""

    train: Sequence[Corpus]
    valid: Sequence[Corpus] = ()
    exclude: Sequence[Corpus] = ()  # one file each, whose sentences training must not see
    tokenizer_from: Path | None = None
    synthetic: bool = False  # whether this is the built-in sample

    def paths(self) -> list[Path | None]:
        """Return the text files. None is standard input."""
        corpora = [*self.train, *self.valid, *self.exclude]
        return [file.path for corpus in corpora for file in corpus.files]

    def refuse_pipes(self, reason: str) -> None:
        """Stop, with this reason, unless all the text can be read more than once."""
        for path in self.paths():
            if path is None or (path.exists() and not path.is_file()):
                raise UserError(
                    f"{reason}, so {path or 'standard input'} must be an ordinary file."
                )

    def identity(self) -> list[object]:
        """Return what changes with the text and its use, but not when its files move."""

        def described(corpus: Corpus) -> object:
            checksums = [storage.checksum(file.path) for file in corpus.files if file.path]
            return checksums, replace(corpus, files=())

        return [list(map(described, part)) for part in (self.train, self.valid, self.exclude)]
