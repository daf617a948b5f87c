"""Markdown: CommonMark with tables, front matter, footnotes, maths, definitions and notes."""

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
from mdit_py_plugins.deflist import deflist_plugin
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.footnote import footnote_plugin
from mdit_py_plugins.front_matter import front_matter_plugin

from bgnmt.translating.documents import html
from bgnmt.translating.documents.spans import Document, Span, join
from bgnmt.translating.passages import TAG, Close, Item, Open, Part, Point, Tag, as_tag, pair_tags

InlineRule = Callable[[StateInline, bool], bool]
Reader = Callable[[Document], Iterator[Span]]

# A line that belongs to a site generator: an alert's kind, a container's fence or a template tag.
_DIRECTIVE = re.compile(r"\[![A-Za-z]+\]\s*$|:::|\{[%{:].*\}\s*$")
# Blocks that are kept whole: Hugo's front matter in TOML or JSON, and code between template tags.
_FRONT_MATTER = re.compile(r"\A(?:\+\+\+ *\n(?:.*\n)*?\+\+\+|\{\s*\"(?:.*\n)*?\})")
_OPENING = r"\{[%{][-<% ]*"
_TEMPLATE_BLOCK = re.compile(
    rf"{_OPENING}(highlight|codeblock|comment|raw)\b(?:(?!{_OPENING}\1\b).)*?{_OPENING}(?:end|/)\1",
    re.DOTALL,
)
# A dollar sign whose partner lies within code opens no maths. GitHub's $`x`$ is maths, though.
_PLAIN_DOLLAR = re.compile(r"\$(?!`[^`$]*`\$)(?=\$?[^`$]*`)")
# A site generator's markup within a line: templates, attributes and wiki links. And HTML's code.
_VERBATIM = re.compile(
    r"\{\{[^{}]*\}\}|\{[%#:][^{}]*\}|\[\[[^][]+\]\](?![(\[])|<(code|kbd|samp|var)>[^<]*</\1>"
)
_TASK_BOX = re.compile(r"\[[ xX]\] +")
_SPECIAL = re.compile(r"[\\`*\[\]<~${]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])|!$|^\(|(?<!\S)#")
_BLOCK_START = re.compile(r"^ *(?:\d+(?=[.)](?: |$))|(?=[-+=>:*_]|~ |!!!|\?\?\?))", re.MULTILINE)
_AS_HTML = {"*": "em", "_": "em", "**": "strong", "__": "strong", "~~": "del"}


def _keeping_source(rule: InlineRule) -> InlineRule:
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
    match = _VERBATIM.match(state.src, state.pos, state.posMax)
    end = match.end() if match else html.end_of_opt_out(state.src, state.pos, state.posMax)
    if end is None:
        return False
    if not silent:
        state.push("verbatim", "", 0)
    state.pos = end
    return True


def _plain_dollar(state: StateInline, silent: bool) -> bool:
    if not _PLAIN_DOLLAR.match(state.src, state.pos):
        return False
    if not silent:
        state.pending += "$"
    state.pos += 1
    return True


def _directive(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    start = state.bMarks[line] + state.tShift[line]
    block = _FRONT_MATTER.match(state.src, start)
    if not block and not _DIRECTIVE.match(state.src, start, state.eMarks[line]):
        return False
    if not silent:
        block = block or _TEMPLATE_BLOCK.match(state.src, start, state.eMarks[end - 1])
        if block and block.lastindex and block[1] == "raw" and "```" in block[0]:
            block = None  # this is Markdown, which marks its own code
        state.line = line + 1 + (block[0].count("\n") if block else 0)
    return True


def _term(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """End a paragraph before a definition's term, even without a blank line between them."""
    if not silent or line + 1 >= end or state.sCount[line] > state.sCount[line + 1]:
        return False
    return state.src.startswith(": ", state.bMarks[line + 1] + state.tShift[line + 1])


def _make_parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"maxNesting": 100}).enable(["table", "strikethrough"])
    parser.use(front_matter_plugin).use(admon_plugin).use(deflist_plugin)
    parser.use(footnote_plugin, inline=False, move_to_end=False, always_match_refs=True)
    parser.use(dollarmath_plugin, allow_space=False, allow_digits=False, double_inline=True)
    parser.block.ruler.before("lheading", "directive", _directive, {"alt": ["paragraph"]})
    parser.block.ruler.before("lheading", "term", _term, {"alt": ["paragraph"]})
    inline = parser.inline.ruler
    inline.before("math_inline", "plain_dollar", _plain_dollar)
    inline.before("link", "verbatim", _verbatim)
    for name, rule in zip(inline.get_active_rules(), inline.getRules(""), strict=True):
        if rule is not rules_inline.text:
            inline.at(name, _keeping_source(rule))
    return parser


_PARSER = _make_parser()


def read_attributes(document: Document) -> Iterator[Span]:
    """Yield the prose in the attributes of HTML, both in blocks and within lines."""
    text, position = document.text, 0
    if not TAG.search(text):
        return
    starts = _line_starts(text)
    for token in _PARSER.parse(text):
        if token.type == "html_block":
            yield from _read_html_block(html.read_attributes, document, token, starts)
        elif token.type == "inline" and token.map:
            position = max(position, starts[token.map[0]])
            end = starts[token.map[0] + token.content.count("\n") + 1]
            for child in token.children or []:
                if child.type not in ("html_inline", "code_inline"):  # code may spell the same tag
                    continue
                if (start := text.find(child.meta["source"], position, end)) >= 0:
                    position = start + len(child.meta["source"])
                    if child.type == "html_inline":
                        for span in _read_html(html.read_attributes, document, start, position):
                            yield span._replace(write=partial(_write_attribute, span=span))


def read(document: Document) -> Iterator[Span]:
    """Yield the paragraphs, headings and table cells, and the prose in blocks of HTML."""
    text, environment = document.text, dict[str, Any]()
    starts = _line_starts(text)
    position, block = 0, Token("", "", 0)
    for token in _PARSER.parse(text, environment):
        if token.type == "html_block":
            yield from _read_html_block(html.read_text, document, token, starts)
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


def _line_starts(text: str) -> list[int]:
    return [0, *(match.end() for match in re.finditer(r"\r\n?|\n", text)), len(text)]


def _read_html_block(
    reader: Reader, document: Document, token: Token, starts: list[int]
) -> Iterator[Span]:
    start, end = (starts[line] for line in token.map or [])
    start = document.text.index("<", start)
    if document.text[start:end].split() == token.content.split():  # no quotation marks among it
        yield from _read_html(reader, document, start, end)


def _read_html(reader: Reader, document: Document, start: int, end: int) -> Iterator[Span]:
    for span in reader(document._replace(text=document.text[start:end])):
        yield span._replace(start=start + span.start, end=start + span.end)


def _write_attribute(parts: list[Part], span: Span) -> str:
    """Within a line, an attribute must not end a table's cell, code or maths."""
    return re.sub("[|`$]", lambda match: f"&#{ord(match[0])};", span.write(parts) or "")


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
        raw = join(spelling, _escape if escaped else str).strip(" ")
        if not is_heading:
            raw = _escape_block_starts(raw, spelling)
        references = ChainMap({}, environment.get("references", {}))
        tokens = _PARSER.parse("# " + raw if is_heading else raw, {"references": references})
        if len(tokens) == 3 and tokens[0].tag == ("h1" if is_heading else "p"):
            found = pair_tags(list(_parts(tokens[1].children or [])))
            if _outline(found) == _outline(spelling) and not references.maps[0]:
                return raw.replace("|", r"\|" if is_cell else "|").replace("\n", newline)
    return None


def _escape(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", text)


def _escape_block_starts(raw: str, parts: list[Part]) -> str:
    """Keep each line from opening a list, a quotation, a rule or the like."""
    emphasis = tuple(p.value for p in parts if isinstance(p, Open) and p.value in _AS_HTML)
    return _BLOCK_START.sub(
        lambda start: start[0] + ("" if raw.startswith(emphasis, start.end()) else "\\"), raw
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
