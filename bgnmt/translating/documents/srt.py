"""SubRip subtitles. A sentence is translated whole, and shared out among its lines and cues."""

import re
from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from itertools import accumulate, pairwise

import regex
import srt

from bgnmt.errors import UserError
from bgnmt.translating.documents.spans import Document, Span, join
from bgnmt.translating.passages import TAG, Item, Part, Point, split_markup

MAX_LINES = 8  # of one passage, so that words stay near their time
MAX_PAUSE = timedelta(seconds=5)  # between the cues of one sentence

_MARKUP = re.compile(rf"{TAG.pattern}|\{{\\[^{{}}]*\}}")  # <i>, and {\an8}
_LINE = re.compile(r"\S(?:[^\r\n]*\S)?")
_STYLED = re.compile(rf"(?:{_MARKUP.pattern}|\s)*+(?P<words>[^<>{{}}]++)(?:{_MARKUP.pattern}|\s)*+")
_UNSPACED = "\u3040-\u9fff"  # a line of Chinese or Japanese may end after any character
_WORD = re.compile(rf"(?:{_MARKUP.pattern}|[^\s{_UNSPACED}])+\s*|[{_UNSPACED}]\s*")
_SPEAKER = re.compile(r"[-–—]\s*")
# "Ivan:", or "SECOND MAN (aside):"
_NAMED_SPEAKER = regex.compile(r"\p{Lu}[\w.'-]*(?: [\p{Lu}\d][\w.'-]*){0,2}(?: \(.*\))?:(?!\d)")


def read(document: Document) -> Iterator[Span]:
    """Yield the lines of each speaker in a cue, with those of later cues that end a sentence."""
    text = document.text
    if excess := re.search(r"(?<!\d)\d{30}|(?<!\s)\s{500}", text):  # it would parse for minutes
        raise _refusal(text, excess.start(), "starts a very long run of digits or of white space")
    try:
        subtitles = list(srt.parse(text))
    except srt.SRTParseError as error:
        raise _refusal(text, error.expected_start, "is not part of a SubRip subtitle") from None
    group: list[re.Match[str]] = []
    last_end = timedelta()
    for cue, subtitle in zip(srt.SRT_REGEX.finditer(text), subtitles, strict=True):
        if group and abs(subtitle.start - last_end) > MAX_PAUSE:
            yield _span(group)
            group = []
        last_end = subtitle.end
        for line in _LINE.finditer(text, *cue.span(5)):
            if "-->" in line[0]:
                raise _refusal(text, line.start(), "holds the times of a subtitle, but not validly")
            if styled := _STYLED.fullmatch(text, *line.span()):  # tags around a line stay there
                line = _LINE.search(text, *styled.span("words")) or line
            if group and not _continues(group, line):
                yield _span(group)
                group = []
            group.append(line)
    if group:
        yield _span(group)


def _refusal(text: str, position: int, problem: str) -> UserError:
    number = text.count("\n", 0, position) + 1
    return UserError(f"Line {number} {problem}.")


def _continues(group: list[re.Match[str]], line: re.Match[str]) -> bool:
    last, words = (_MARKUP.sub("", each[0]).strip() for each in (group[-1], line))
    if (
        len(group) == MAX_LINES
        or _SPEAKER.match(words)
        or _NAMED_SPEAKER.match(words)
        or re.search(r"[.!?…。！？][\"”“»)]?$", last)
    ):
        return False
    if "-->" not in line.string[group[-1].end() : line.start()]:
        return True
    has_markup = any(_MARKUP.search(each[0]) for each in [*group, line])  # it ends with its cue
    return words[:1].islower() and not has_markup


def _span(lines: list[re.Match[str]]) -> Span:
    text, start = lines[0].string, lines[0].start()
    speaker = _SPEAKER.match(text, start, lines[0].end())
    prefix = speaker[0] if speaker else ""
    parts = split_markup(" ".join(line[0] for line in lines).removeprefix(prefix), _MARKUP)
    parts = [Point(part.value) if isinstance(part, Item) else part for part in parts]
    gaps = [text[one.end() : other.start()] for one, other in pairwise(lines)]
    write = partial(_write, lengths=[len(line[0]) for line in lines], gaps=gaps)
    return Span(start + len(prefix), lines[-1].end(), parts, write)


def _write(parts: list[Part], lengths: list[int], gaps: list[str]) -> str:
    """Give each line the share of the translation that it had of the source."""
    words = [match[0] for match in _WORD.finditer(join(parts, _escape))]
    words += ["…"] * (len(lengths) - len(words))  # an empty line would end its cue
    ends = list(accumulate(map(len, words)))
    lines, first = [], 0
    for number, length in enumerate(accumulate(lengths[:-1])):
        wanted = ends[-1] * length / sum(lengths)
        choices = range(first, len(words) - (len(gaps) - number))
        last = min(choices, key=lambda index: abs(ends[index] - wanted))
        lines.append("".join(words[first : last + 1]).rstrip() + gaps[number])
        first = last + 1
    return "".join([*lines, *words[first:]])


def _escape(text: str) -> str:
    """SubRip has no escapes, so what would read as a time or as markup gets a look-alike."""
    text = re.sub(r"-[ -] *>", "→", text).replace("{\\", "(\\")
    return re.sub(r"<(?![ \d])", "‹", text)
