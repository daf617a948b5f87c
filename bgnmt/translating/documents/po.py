"""Gettext catalogues: empty translations are filled in, and pass `msgfmt --check`."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import TypeGuard

import polib
import regex

from bgnmt.errors import UserError
from bgnmt.text.scripts import letters_of, script_of_language
from bgnmt.text.slots import item_pattern
from bgnmt.translating.documents.spans import Document, Span, join, replacement
from bgnmt.translating.passages import TAG, Item, Part, Point, split_markup

# polib keeps no places, so this finds the fields that it has checked.
_STRING = r'"((?:[^"\\\n]|\\.)*)"'
_FIELD = re.compile(rf"^[ \t]*(?:#,(.*)|(msg\w+)(?:\[(\d+)\])?\s*((?:{_STRING}\s*)+))", re.M)
_TWO_PLURAL_FORMS = "nplurals=2; plural=(n != 1);"  # as many as a template has

# A message is read as it is written, so "\\n" here is a backslash and a letter.
_ESCAPE = r'\\(?:[0-7]{1,3}|x[0-9A-Fa-f]+|[^"])'
_PRINTF = r"%(?:\d+\$|\([^()]*\))?[-+#0'{}]*[\d*$]*(?:\.[\d*$]*)?(?:<PRI\w+>|[hlLqjzt]*[A-Za-z@])"
_OTHERS = r"%L?\d+|\$?\{[^{}]*\}|\$[A-Za-z_]\w*|&#?\w+;"
_NOT_PRINTF = re.compile("no-|brace|qt|kde|sh-|csharp|^java-format")
# A program fills these in order. They get numbers here, which show if a translation moves them.
_UNNUMBERED = re.compile(r"%[^%($]*[^%($\d]|\{\}")
_BEFORE_NUMBER = "\0"
# The sign before a menu's key, as in "E&xit". It is not doubled, nor part of "R&D" or "user_name".
_ACCELERATOR = regex.compile(r"(?<![&_~])(?:~|(?!(?<=\p{Lu})&\p{Lu})&|(?<![A-Za-z\d])_)(?=\p{L})")
_FILE_NAME = re.compile(r"(?<![\w-])\w[\w-]*\.[A-Za-z]\w*")


def read(document: Document) -> Iterator[Span]:
    """Yield each empty `msgstr`, or each one if the catalogue is in the source language."""
    text = document.text
    try:  # polib would open a text without a line break as a file, and ends lines at U+2028
        catalogue = polib.pofile(re.sub("[\v\f\x1c-\x1e\x85\u2028\u2029]", " ", text) + "\n")
    except (OSError, ValueError) as error:
        raise UserError(f"This is not a valid PO file: {error}.") from None
    language = re.split("[-_@]", catalogue.metadata.get("Language", ""))[0]
    in_source_language = language == document.source
    if re.fullmatch("[a-z]{2,3}", language) and language not in (document.source, document.target):
        raise UserError(
            f"This catalogue's Language is {language}, but the model translates from "
            f"{document.source} to {document.target}."
        )
    flags: list[str] = []
    entry: dict[str, str] = {}
    for field in _FIELD.finditer(text):
        comment, keyword, plural_form, strings = field.group(1, 2, 3, 4)
        if "msgstr" in entry and keyword != "msgstr":
            flags, entry = [], {}
        if not keyword:
            flags += re.findall(r"[\w+-]+-format", comment)
            continue
        entry[keyword] = message = "".join(re.findall(_STRING, strings))
        start, end = field.start(4), field.start(4) + len(strings.rstrip())
        if keyword == "msgstr" and not entry.get("msgid"):
            has_plurals = any(each.msgid_plural for each in catalogue)
            yield replacement(start, end, _header(text[start:end], document, has_plurals))
        elif keyword == "msgstr" and (in_source_language or not message):
            original = entry.get("msgid_plural", "") if int(plural_form or 0) else entry["msgid"]
            yield _span(start, end, message or original or entry["msgid"], flags, document.source)


def _header(header: str, document: Document, has_plurals: bool) -> str:
    """Declare the new encoding and language, and the plural forms that a template leaves open."""
    header = re.sub(r"(?<=charset=)(?!(?i:utf-8))[\w-]+", "UTF-8", header)
    unset_or_source = rf'(?<="Language:) *(?:{re.escape(document.source)}(?:[-_@][\w@]+)?)?(?=\\n)'
    header = re.sub(unset_or_source, f" {document.target}", header)
    header = header.replace("nplurals=INTEGER; plural=EXPRESSION;", _TWO_PLURAL_FORMS)
    if has_plurals and "nplurals" not in header:
        newline = "\r\n" if "\r\n" in header else "\n"
        header += f'{newline}"Plural-Forms: {_TWO_PLURAL_FORMS}\\n"'
    return header


def _span(start: int, end: int, message: str, flags: list[str], language: str) -> Span:
    doubled = ""  # the characters that stand for themselves only when written twice
    if any(not _NOT_PRINTF.search(flag) for flag in flags):
        doubled += "%"
    if {"python-brace-format", "csharp-format"} & set(flags):
        doubled += "{}"
    literals = "".join(f"{re.escape(2 * character)}|" for character in doubled)
    printf = _PRINTF.format(" " if "%" in doubled else "")
    tags = f"|{TAG.pattern}" if TAG.search(message) else ""  # or <файл> could not become <file>
    markup = re.compile(f"{literals}{_ESCAPE}|{printf}|{_OTHERS}{tags}")

    message, sign = _take_accelerator(message, markup, language)
    parts: list[Part] = []
    numbers = count(1)
    for part in split_markup(message, markup):
        if isinstance(part, str):
            parts.append(part.replace('\\"', '"'))
        elif part.value == "%%":
            parts.append("%")
        elif _UNNUMBERED.fullmatch(part.value):
            parts.append(Item(f"{part.value}{_BEFORE_NUMBER}{next(numbers)}"))
        else:
            parts.append(Point(part.value) if part.value in (r"\n", r"\t", r"\r") else part)
    write = partial(_write, source=parts, markup=markup, doubled=doubled, sign=sign, flags=flags)
    return Span(start, end, parts, write)


def _take_accelerator(message: str, markup: re.Pattern[str], language: str) -> tuple[str, str]:
    """Return a label without the sign of its key, and that sign, or "" if it has none."""
    if len(message.split()) > 6 or not _ACCELERATOR.search(message):
        return message, ""
    prose = markup.sub(lambda match: " " * len(match[0]), message)
    items = [*item_pattern(language).finditer(prose), *_FILE_NAME.finditer(prose)]
    inside_items = {place for item in items for place in range(item.start() + 1, item.end())}
    letters = letters_of(script_of_language(language))
    places = [
        sign.start()
        for sign in _ACCELERATOR.finditer(prose)
        if sign.start() not in inside_items and (not letters or letters.match(prose, sign.end()))
    ]
    if len(places) != 1:
        return message, ""
    return message[: places[0]] + message[places[0] + 1 :], message[places[0]]


def _write(
    parts: list[Part],
    source: list[Part],
    markup: re.Pattern[str],
    doubled: str,
    sign: str,
    flags: list[str],
) -> str | None:
    arguments = [p.value.split(_BEFORE_NUMBER) for p in parts if _is_numbered_here(p)]
    numbers = [int(number) for _, number in arguments]
    spellings = iter(raw for raw, _ in arguments)
    if numbers != sorted(numbers):  # only C can say which argument goes where
        if "c-format" not in flags or any(re.search("[*m{]", raw) for raw, _ in arguments):
            return None
        spellings = iter(f"%{number}${raw[1:]}" for raw, number in arguments)
    parts = [Item(next(spellings)) if _is_numbered_here(part) else part for part in parts]
    for index, part in enumerate(parts):
        if sign and isinstance(part, str) and (letter := re.search(r"[^\W\d_]", part)):
            parts[index] = part[: letter.start()] + sign + part[letter.start() :]
            break

    escapes = {"\\": "\\\\", '"': '\\"'} | {character: 2 * character for character in doubled}
    message = join(parts, lambda text: text.translate(str.maketrans(escapes)))
    literals = set(escapes.values())
    found = [match[0] for match in markup.finditer(message) if match[0] not in literals]
    wanted = [p.value for p in parts if not isinstance(p, str) and p.value not in literals]
    if found != wanted or _line_breaks_at_ends(parts) != _line_breaks_at_ends(source):
        return None
    return f'"{message}"'


def _is_numbered_here(part: Part) -> TypeGuard[Item]:
    return isinstance(part, Item) and _BEFORE_NUMBER in part.value


def _line_breaks_at_ends(parts: list[Part]) -> list[bool]:
    parts = [part for part in parts if part]
    return [isinstance(part, Point) and part.value == r"\n" for part in (parts[0], parts[-1])]
