"""Markdown: CommonMark with tables, front matter, footnotes, maths and admonitions."""

import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from markdown_it import MarkdownIt, rules_inline
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from mdit_py_plugins.admon import admon_plugin
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.footnote import footnote_plugin
from mdit_py_plugins.front_matter import front_matter_plugin

from bgnmt.translating.documents import html
from bgnmt.translating.documents.spans import Document, Span, join
from bgnmt.translating.passages import Close, Item, Open, Part, Point, Tag, as_tag, pair_tags

Rule = Callable[[StateInline, bool], bool]

# A line that belongs to a site generator: an alert's kind, a container's fence or a template tag.
_DIRECTIVE = re.compile(r"\[![A-Za-z]+\]\s*$|:::|\{[%{:].*\}\s*$")
# The same within a line: templates, attributes and wiki links. And code in HTML's spelling.
_VERBATIM = re.compile(
    r"\{\{[^{}]*\}\}|\{[%#:][^{}]*\}|\[\[[^][]+\]\](?![(\[])|<(code|kbd|samp|var)>[^<]*</\1>"
)
_TASK_BOX = re.compile(r"\[[ xX]\] +")
_SPECIAL = re.compile(r"[\\`*\[\]<~${]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])|!$|^\(|(?<!\S)#")
_BLOCK_START = re.compile(r"^ *(?:\d+(?=[.)](?: |$))|(?=[-+=>:*_]|!!!|\?\?\?))", re.MULTILINE)
_AS_HTML = {"*": "em", "_": "em", "**": "strong", "__": "strong", "~~": "del"}


def _keeping_source(rule: Rule) -> Rule:
    """Make an inline rule note, on the last token that it makes, the text that it read."""

    def wrapped(state: StateInline, silent: bool) -> bool:
        start, count = state.pos, len(state.tokens)
        matched = rule(state, silent)
        if matched and len(state.tokens) > count:
            token = state.tokens[-1]
            token.meta["source"] = state.src[start : state.pos]
            if token.type == "image" or (token.type == "link_close" and not token.markup):
                bracket = state.src.index("[", start)
                end = state.md.helpers.parseLinkLabel(state, bracket, False)
                token.meta["closing"] = state.src[end : state.pos]
                if token.meta["closing"] in ("]", "][]"):  # its text is also its reference
                    token.meta["closing"] = f"][{state.src[bracket + 1 : end]}]"
        return matched

    return wrapped


def _verbatim(state: StateInline, silent: bool) -> bool:
    if not (match := _VERBATIM.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.push("verbatim", "", 0)
    state.pos = match.end()
    return True


def _directive(state: StateBlock, line: int, _end: int, silent: bool) -> bool:
    start = state.bMarks[line] + state.tShift[line]
    if not _DIRECTIVE.match(state.src, start, state.eMarks[line]):
        return False
    if not silent:
        state.line = line + 1
    return True


def _make_parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"maxNesting": 100}).enable(["table", "strikethrough"])
    parser.use(front_matter_plugin).use(admon_plugin)
    parser.use(footnote_plugin, inline=False, move_to_end=False, always_match_refs=True)
    parser.use(dollarmath_plugin, allow_space=False, allow_digits=False, double_inline=True)
    parser.block.ruler.before("lheading", "directive", _directive, {"alt": ["paragraph"]})
    inline = parser.inline.ruler
    inline.before("link", "verbatim", _verbatim)
    for name, rule in zip(inline.get_active_rules(), inline.getRules(""), strict=True):
        if rule is not rules_inline.text:
            inline.at(name, _keeping_source(rule))
    return parser


_PARSER = _make_parser()


def read(document: Document) -> Iterator[Span]:
    """Yield the paragraphs, headings and table cells, and the prose in blocks of HTML."""
    text, environment = document.text, dict[str, Any]()
    starts = [0, *(match.end() for match in re.finditer(r"\r\n?|\n", text)), len(text)]
    position, block = 0, Token("", "", 0)
    for token in _PARSER.parse(text, environment):
        if token.type == "html_block" and token.map:
            start, end = (starts[line] for line in token.map)
            start = text.index("<", start)
            if text[start:end].split() == token.content.split():  # no quotation marks among it
                for span in html.read_text(document._replace(text=text[start:end])):
                    yield span._replace(start=start + span.start, end=start + span.end)
        elif token.type == "inline" and token.map and token.content:
            # The parser gives only lines, so look for the content within them.
            lines, first = [line.strip() for line in token.content.split("\n")], token.map[0]
            is_cell = block.tag in ("th", "td")
            if is_cell:
                lines = [lines[0].replace("|", r"\|")]
                places = [text.find(lines[0], max(position, starts[first]), starts[first + 1])]
            else:
                places = [
                    text.rfind(line, starts[n], starts[n + 1])
                    for n, line in enumerate(lines, start=first)
                ]
            if -1 in places:  # such as an admonition's default title
                continue
            start, position = places[0], places[-1] + len(lines[-1])
            parts = pair_tags(list(_parts(token.children or [])))
            if parts and isinstance(parts[0], str) and (box := _TASK_BOX.match(text, start)):
                start, parts[0] = box.end(), parts[0].removeprefix(box[0])
            newline = ""
            if len(lines) > 1:  # what ends the first line, and the indentation of the second
                newline = text[places[0] + len(lines[0]) : places[1]].lstrip(" \t")
            write = partial(_write, block=block, newline=newline, environment=environment)
            yield Span(start, position, parts, write)
        block = token


def _parts(tokens: Sequence[Token]) -> Iterator[Part | Tag]:
    in_autolink = False
    for token in tokens:
        source = token.meta.get("source", "").replace("\n", " ")
        closing = token.meta.get("closing", "").replace("\n", " ")
        if token.markup == "autolink":
            in_autolink = token.type == "link_open"
            yield Item(source) if source else ""
        elif token.type in ("text", "text_special"):
            yield "" if in_autolink else token.content
        elif token.type == "softbreak":
            yield " "
        elif token.type == "hardbreak":
            yield Point("\\\n" if source.startswith("\\") else "  \n")
        elif token.type == "image":
            yield Tag("image", "![", closing=False)
            yield from _parts(token.children or [])
            yield Tag("image", closing, closing=True)
        elif token.tag == "a":
            yield Tag("link", closing or "[", closing=bool(closing))
        elif token.nesting:
            yield Tag(token.markup, token.markup, closing=token.nesting < 0)
        elif token.type == "html_inline":
            yield as_tag(source) or Point(source)
        else:
            yield Point(source) if token.type == "footnote_ref" else Item(source)


def _write(
    parts: list[Part], block: Token, newline: str, environment: dict[str, Any]
) -> str | None:
    """Return the plainest spelling that the parser reads back as this very passage."""
    is_cell = block.tag in ("th", "td")
    is_heading = is_cell or block.markup.startswith("#")  # in neither can a block begin
    if block.markup == "-":  # a bar above a heading's dashes would make a table
        parts = [part.replace("|", "¦") if isinstance(part, str) else part for part in parts]
    for spelling, escaped in [(parts, False), (parts, True), (_emphasis_as_html(parts), True)]:
        marked = join(spelling, _escape if escaped else str).strip(" ")
        if not is_heading:
            marked = _escape_block_starts(marked, spelling)
        references = ChainMap({}, environment.get("references", {}))
        tokens = _PARSER.parse("# " + marked if is_heading else marked, {"references": references})
        if len(tokens) == 3 and tokens[0].tag == ("h1" if is_heading else "p"):
            found = pair_tags(list(_parts(tokens[1].children or [])))
            if _outline(found) == _outline(spelling) and not references.maps[0]:
                return marked.replace("|", r"\|" if is_cell else "|").replace("\n", newline)
    return None


def _escape(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", text)


def _escape_block_starts(marked: str, parts: list[Part]) -> str:
    """Keep each line from opening a list, a quotation, a rule or the like."""
    emphasis = tuple(p.value for p in parts if isinstance(p, Open) and p.value in _AS_HTML)
    return _BLOCK_START.sub(
        lambda start: start[0] + ("" if marked.startswith(emphasis, start.end()) else "\\"), marked
    )


def _emphasis_as_html(parts: list[Part]) -> list[Part]:
    """Asterisks only work beside the right characters, whereas tags work anywhere."""
    return [
        type(part)(f"<{'/' if isinstance(part, Close) else ''}{_AS_HTML[part.value]}>")
        if isinstance(part, Open | Close) and part.value in _AS_HTML
        else part
        for part in parts
    ]


def _outline(parts: list[Part]) -> list[str]:
    """Return a passage's markup and its other characters, apart from white space."""
    outline: list[str] = []
    for part in parts:
        outline += "".join(part.split()) if isinstance(part, str) else [f"markup {part.value}"]
    return outline
