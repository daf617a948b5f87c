"""HTML: the text of each block with its inline tags, and the attributes that a reader sees."""

import html
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from html.parser import HTMLParser
from itertools import groupby

from bgnmt.errors import UserError
from bgnmt.translating.documents.spans import Document, Span, join, replacement
from bgnmt.translating.passages import TAG, Item, Part, Point, Tag, pair_tags

INLINE = {
    *("a", "abbr", "acronym", "b", "bdi", "bdo", "big", "cite", "data", "del", "dfn", "em", "font"),
    *("i", "ins", "mark", "nobr", "q", "s", "small", "span", "strike", "strong", "sub", "sup"),
    *("time", "u"),
}
WORD_LIKE = {"code", "img", "input", "kbd", "math", "samp", "svg", "tt", "var"}  # kept whole
BREAKS = {"br", "wbr"}
NOT_PROSE = WORD_LIKE | {"pre", "script", "style", "textarea", "xmp"}
VOID = BREAKS | {"area", "base", "col", "embed", "hr", "img", "input", "link", "meta", "source"}
TABLE_PARTS = {"tbody", "tfoot", "thead"}
# The elements whose end tag may be left out, with the start tags that then end them.
ENDED_BY = {
    "p": {
        *("address", "article", "aside", "blockquote", "center", "dd", "details", "dialog", "div"),
        *("dl", "dt", "fieldset", "figcaption", "figure", "footer", "form", "h1", "h2", "h3", "h4"),
        *("h5", "h6", "header", "hgroup", "hr", "li", "main", "menu", "nav", "ol", "p", "pre"),
        *("search", "section", "table", "ul"),
    },
    "li": {"li"},
    "head": {"body"},
    "option": {"option", "optgroup"},
    "optgroup": {"optgroup"},
    **{name: {"dd", "dt"} for name in ["dd", "dt"]},
    **{name: {"rp", "rt"} for name in ["rp", "rt"]},
    **{name: {"td", "th", "tr", *TABLE_PARTS} for name in ["caption", "colgroup", "td", "th"]},
    "tr": {"tr", *TABLE_PARTS},
    **dict.fromkeys(TABLE_PARTS, TABLE_PARTS),
}
# A start tag within one of these ends nothing outside it, as in a nested list.
SCOPES = NOT_PROSE | {"button", "dl", "menu", "object", "ol", "table", "template", "ul"}
PROSE_ATTRIBUTES = {"alt", "aria-label", "placeholder", "title"}
PROSE_META = {"description", "og:description", "og:title", "twitter:description", "twitter:title"}

_ATTRIBUTE = re.compile(r"""(?<![^\s"'/])([^\s"'=/>]+)\s*=\s*("[^"]*"|'[^']*'|[^\s>]+)""")
_ENCODING = re.compile(r"""(?i)(?:charset|encoding)\s*=\s*["']?+(?!utf-8)([\w-]+)""")


@dataclass
class _Token:
    kind: str  # text, start, end, comment or other
    value: str  # the decoded text, or the element's name
    attributes: dict[str, str | None]
    start: int
    end: int = 0


class _Lexer(HTMLParser):
    """Lists a page's tokens with their places. An element that is kept whole is one token."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self.tokens: list[_Token] = []
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
        self._open: list[str] = []
        self._depths: dict[str, list[int]] = defaultdict(list)  # each name's places in _open
        self._kept_depth: int | None = None  # how many elements enclose the one that is kept whole
        try:
            self.feed(text)
            if text.startswith("<", self._offset()):  # never closed, so it hides all that follows
                self._add("other")
            else:
                self.close()
        except AssertionError as error:  # how the parser refuses <![this]>
            raise UserError(f"Line {self.getpos()[0]} is not valid HTML: {error}.") from None
        for token, following in zip(self.tokens, [*self.tokens[1:], None], strict=False):
            token.end = following.start if following else len(text)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.handle_startendtag(tag, attrs)
        if tag not in VOID:
            if self._kept_depth is None and (tag in NOT_PROSE or _opts_out(dict(attrs))):
                self._kept_depth = len(self._open)
            self._depths[tag].append(len(self._open))
            self._open.append(tag)

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        for name, enders in ENDED_BY.items():
            if tag in enders and self._depths[name]:
                depth = self._depths[name][-1]
                scopes = (self._depths[scope][-1] for scope in SCOPES if self._depths[scope])
                if depth > max(scopes, default=-1):
                    while len(self._open) > depth:
                        self._pop()
        self._add("start", tag, dict(attrs))

    def handle_endtag(self, tag: str) -> None:
        while self._depths[tag] and self._open[-1] != tag:
            self._pop()
        self._add("end", tag)
        if self._depths[tag]:
            self._pop()

    def handle_data(self, data: str) -> None:
        self._add("text", data)

    def handle_comment(self, data: str) -> None:
        self._add("comment")

    def handle_decl(self, decl: str) -> None:
        self._add("other")

    handle_pi = unknown_decl = handle_decl  # type: ignore[assignment]

    def _pop(self) -> None:
        self._depths[self._open.pop()].pop()
        if len(self._open) == self._kept_depth:
            self._kept_depth = None

    def _add(self, kind: str, value: str = "", attributes: dict | None = None) -> None:
        if self._kept_depth is None:
            self.tokens.append(_Token(kind, value, attributes or {}, self._offset()))

    def _offset(self) -> int:
        line, column = self.getpos()
        return self._line_starts[line - 1] + column


def read_text(document: Document) -> Iterator[Span]:
    """Yield each run of text and inline tags."""
    tokens = _Lexer(document.text).tokens
    for is_inline, group in groupby(tokens, _is_inline):
        if not is_inline:
            continue
        for run in _split_menu(list(group)):
            if any(token.kind == "text" and token.value.strip() for token in run):
                parts = [_as_part(t, document.text[t.start : t.end]) for t in run]
                write = partial(join, escape=_escape)
                yield Span(run[0].start, run[-1].end, pair_tags(parts), write)


def read_attributes(document: Document) -> Iterator[Span]:
    """Yield the attributes that hold prose, the page's language and its encoding."""
    text = document.text
    for token in _Lexer(text).tokens:
        names = _prose_attributes(token)
        is_declaration = "http-equiv" in token.attributes or "charset" in token.attributes
        if (token.value == "meta" and is_declaration) or text.startswith("<?xml", token.start):
            if encoding := _ENCODING.search(text, token.start, token.end):
                yield replacement(*encoding.span(1), "utf-8")
            continue
        # The token of an element that is kept whole reaches past its own attributes.
        unseen = {name for name, value in token.attributes.items() if value is not None}
        for match in _ATTRIBUTE.finditer(text, token.start, token.end):
            if not unseen:
                break
            name = match[1].lower()
            if name in unseen:
                unseen.remove(name)
                value = token.attributes[name] or ""
                quote = "'" if match[2].startswith("'") else '"'
                if name in names:
                    yield Span(*match.span(2), [value], partial(_write_attribute, quote=quote))
                elif name in ("lang", "xml:lang") and value.split("-")[0] == document.source:
                    yield replacement(*match.span(2), _write_attribute([document.target], quote))


def end_of_opt_out(text: str, start: int, end: int) -> int | None:
    """If an element that is not to be translated begins at `start`, return where it ends."""
    first = TAG.match(text, start, end)
    if not first or "translate" not in first[0].lower():
        return None
    token, depth = _Lexer(first[0]).tokens[0], 0
    if not _opts_out(token.attributes):
        return None
    if token.value in VOID or first[0].endswith("/>"):
        return first.end()
    for tag in TAG.finditer(text, start, end):
        if tag[2].lower() == token.value:
            depth += -1 if tag[1] else 1
            if depth == 0:
                return tag.end()
    return end


def _prose_attributes(token: _Token) -> set[str]:
    attributes = token.attributes
    if _opts_out(attributes):
        return set()
    if token.value == "meta":
        name = attributes.get("name") or attributes.get("property") or ""
        return {"content"} if name.lower() in PROSE_META else set()
    is_button = attributes.get("type") in ("button", "reset", "submit") and "name" not in attributes
    return PROSE_ATTRIBUTES | ({"value"} if token.value == "input" and is_button else set())


def _opts_out(attributes: dict[str, str | None]) -> bool:
    classes = (attributes.get("class") or "").split()
    return (attributes.get("translate") or "").lower() == "no" or "notranslate" in classes


def _is_inline(token: _Token) -> bool:
    return token.kind in ("text", "comment") or token.value in INLINE | WORD_LIKE | BREAKS


def _split_menu(run: list[_Token]) -> list[list[_Token]]:
    """Set apart links that have no words between them: they are no sentence."""
    entries: list[list[_Token]] = [[]]
    in_link = False
    for token in run:
        if token.kind == "text" and not in_link and any(map(str.isalpha, token.value)):
            return [run]
        if token.kind != "text" and token.value == "a":
            in_link = token.kind == "start"
            entries += [[token], []]
        else:
            entries[-1].append(token)
    return entries


def _as_part(token: _Token, raw: str) -> Part | Tag:
    if token.kind == "text":
        return token.value
    if token.kind == "comment" or token.value in BREAKS:
        return Point(raw)
    if token.value in WORD_LIKE or _opts_out(token.attributes):
        return Item(raw)
    return Tag(token.value, raw, closing=token.kind == "end")


def _escape(text: str) -> str:
    return html.escape(text, quote=False).replace("\xa0", "&#160;")


def _write_attribute(parts: list[Part], quote: str) -> str:
    return quote + join(parts, _escape).replace(quote, html.escape(quote)) + quote
