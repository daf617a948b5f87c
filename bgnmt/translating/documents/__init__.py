"""Translating documents: the prose is replaced, and all else stays as it was.

Each format has a reader that finds the prose and yields it as `Span`s. `translate_document` has
their passages translated, and puts what each span's writer makes of the result in its place.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from bgnmt.errors import UserError
from bgnmt.text.reading import TextFile
from bgnmt.text.windows import windows
from bgnmt.translating.documents.spans import Document, Span, split_at_breaks, trim
from bgnmt.translating.passages import Part

if TYPE_CHECKING:
    from bgnmt.translating.translator import Translator

# Each format's module has these readers, and is imported when it is needed: parsers are slow to
# load. Attributes take a pass of their own, since a passage holds its tags whole.
FORMATS = {
    "markdown": ["read_attributes", "read"],
    "html": ["read_attributes", "read_text"],
    "srt": ["read"],
    "po": ["read"],
    "table": ["read"],
    "paragraphs": ["read"],
}
EXTENSIONS = {
    **dict.fromkeys([".md", ".markdown"], "markdown"),
    **dict.fromkeys([".html", ".htm", ".xhtml"], "html"),
    **dict.fromkeys([".po", ".pot"], "po"),
    **dict.fromkeys([".csv", ".tsv"], "table"),
    ".srt": "srt",
}
MAX_CHARACTERS = 10_000_000
NOT_WRITTEN = "left untranslated, as its translation would break the format"
NO_PROSE = "this format finds nothing to translate in the document"

_BYTE_ORDER_MARK = "\ufeff"
_SPACES = re.compile(r"[\s\x00-\x1f]+")


class TranslatedDocument(NamedTuple):
    """A document's translation, and what is doubtful in it."""

    text: str
    doubts: list[tuple[int, str]]  # a line of the source, and the reason


def format_of(file: TextFile) -> str:
    """Return the format that a file's extension stands for, or else "text"."""
    return EXTENSIONS.get(file.suffix, "text")


def read_document(file: TextFile) -> str:
    """Return a file's whole text. One that is plainly too large is not even read."""
    if file.path and file.path.is_file():
        _check_size(file.path.stat().st_size // 4)  # no character takes more than 4 bytes
    return file.read()


def translate_document(
    translator: "Translator",
    text: str,
    format: str,
    *,
    columns: Sequence[str] = (),
    progress: Callable[[int], None] = lambda count: None,
    **options: Any,
) -> TranslatedDocument:
    """Translate a document in one of the `FORMATS`. The result is to be saved as UTF-8.

    `columns` are the headers of the columns to translate in a table. `progress` is told each
    number of passages done. The options are those of `Translator.translate`.
    """
    if format not in FORMATS:
        raise UserError(f"The format is one of {', '.join(FORMATS)}, not {format}.")
    if columns and format != "table":
        raise UserError("Only a table has columns.")
    _check_size(len(text))
    bom = _BYTE_ORDER_MARK if text.startswith(_BYTE_ORDER_MARK) else ""
    newline = "\r" if "\r" in text and "\n" not in text else "\n"  # readers know only LF and CRLF
    text = text.removeprefix(bom).replace(newline, "\n")
    columns = [columns] if isinstance(columns, str) else columns
    languages = translator.direction(options.get("to"))
    doubts: list[tuple[int, str]] = []
    has_prose = False
    for reader in FORMATS[format]:
        read = getattr(import_module(f"{__name__}.{format}"), reader)
        spans = read(Document(text, *languages, columns))
        chunks, position, line = [], 0, 1
        for span, written, reasons in _translate_spans(translator, spans, progress, options):
            has_prose = has_prose or bool(span.parts)
            line += text.count("\n", position, span.start)
            doubts += [(line, reason) for reason in reasons]
            original = text[span.start : span.end]
            chunks += [text[position : span.start], original if written is None else written]
            position, line = span.end, line + original.count("\n")
        text = "".join(chunks) + text[position:]
    if not has_prose and text.strip():
        doubts.append((1, NO_PROSE))
    return TranslatedDocument(bom + text.replace("\n", newline), sorted(set(doubts)))


def _check_size(characters: int) -> None:
    """Refuse a document that is too large to hold in memory, with all that its parser makes."""
    if characters > MAX_CHARACTERS:
        raise UserError(f"A document may have {MAX_CHARACTERS:,} characters. Split this one.")


def _translate_spans(
    translator: "Translator",
    spans: Iterable[Span],
    progress: Callable[[int], None],
    options: dict[str, Any],
) -> Iterator[tuple[Span, str | None, Sequence[str]]]:
    """Yield each span with its new text, or None if it stays as it is, and its doubts."""
    for window in windows(spans, lambda span: span.end - span.start):
        trimmed = [list(map(trim, split_at_breaks(span.parts))) for span in window]
        passages = [prose for sections in trimmed for _, prose, _ in sections]
        results = iter(translator.translate_passages(passages, **options))
        for span, sections in zip(window, trimmed, strict=True):
            parts: list[Part] = []
            doubts: list[str] = []
            has_changed = not span.parts  # a span without prose is always written
            for (before, prose, after), result in zip(sections, results, strict=False):
                translation = _on_one_line(result.parts)
                doubts += result.doubts
                if translation != _on_one_line(prose) and _has_text(translation):
                    prose, has_changed = translation, True
                elif _has_text(prose) and not _has_text(translation):
                    doubts.append(NOT_WRITTEN)
                parts += before + prose + after
            written = span.write(parts) if has_changed else None
            yield span, written, [NOT_WRITTEN] if has_changed and written is None else doubts
        progress(len(window))


def _has_text(parts: Sequence[Part]) -> bool:
    return any(isinstance(part, str) and part.strip() for part in parts)


def _on_one_line(parts: Sequence[Part]) -> list[Part]:
    """Make each run of white space one space, so that no writer has to think of line breaks."""
    return [_SPACES.sub(" ", part) if isinstance(part, str) else part for part in parts if part]
