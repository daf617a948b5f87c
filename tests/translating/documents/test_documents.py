"""What `translate_document` promises in every format."""

import csv
import io
import re
from html.parser import HTMLParser

import pytest
import srt
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from sample_documents import (
    HTML,
    MARKDOWN,
    PO,
    SRT,
    TABLE,
    StandIn,
    check_with_msgfmt,
    rewriting,
    translated,
)

from bgnmt import UserError
from bgnmt.text.scripts import romanize
from bgnmt.translating.documents import MAX_CHARACTERS, NO_PROSE, NOT_WRITTEN, translate_document
from bgnmt.translating.passages import Close, Item, Open

HOSTILE = st.lists(
    st.sampled_from(
        [
            *" \n\r\t*_`~|\\\"'%{}$&<>[]()#!=-+,;:",
            *("word", "1. ", "\n\n", "```", "<b>", "</p>", "<!--", "&amp;", "[a](b)", "[^1]"),
            *("%s", "%d", "{x}", "00:00:09,000 --> 00:00:10,000", "\u2028", "\0"),
        ]
    ),
    max_size=5,
).map("".join)


def tags(page):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, list(dict(attributes))))
    parser.handle_endtag = found.append
    parser.feed(page)
    return found


def rendered(markdown):
    return MarkdownIt().enable(["table", "strikethrough"]).render(markdown)


@pytest.mark.parametrize(
    ("format", "text", "markup"),
    [
        (
            "html",
            "<p>Бях <b>против</b>\n<code>това</code>.</p>",
            ["<b>", "</b>", "<code>това</code>"],
        ),
        ("markdown", "> Бях [против](а)\n> `това`.", ["[", "](а)", "`това`"]),
    ],
)
def test_a_sentence_reaches_the_model_whole_with_its_markup(format, text, markup):
    model = rewriting(romanize)
    translate_document(model, text, format)
    (passage,) = model.passages
    words = [part.strip() if isinstance(part, str) else part for part in passage]
    assert words == ["Бях", Open(markup[0]), "против", Close(markup[1]), "", Item(markup[2]), "."]


def test_what_a_format_cannot_hold_is_left_and_reported():
    text = '\n#, python-format\nmsgid "%s има %d"\nmsgstr ""\n'
    document = translate_document(StandIn(lambda parts: parts[::-1]), text, "po")
    assert document == (text, [(4, NOT_WRITTEN)])


def test_a_document_without_prose_is_reported():
    text = 'msgid "Open"\nmsgstr "Отвори"\n'
    assert translate_document(rewriting(romanize), text, "po") == (text, [(1, NO_PROSE)])


@pytest.mark.parametrize(
    ("format", "text", "message"),
    [
        ("srt", SRT.replace("00:00:03,000", "три"), "Line 6"),
        ("po", 'msgid "а"\nнещо\n', "line 2"),
        ("po", 'msgid ""\nmsgstr "Language: de\\n"\n', "Language is de"),
        ("table", TABLE, "The first row has: код, текст, цена"),
        ("html", "а" * (MAX_CHARACTERS + 1), "Split this one"),
    ],
    ids=lambda value: value[:10],
)
def test_a_faulty_document_is_refused(format, text, message):
    with pytest.raises(UserError, match=message):
        translated(text, format)


def test_a_real_model_keeps_every_format(translator):
    def through(text, format):
        return translate_document(translator, text, format, beam=1).text

    assert sorted(tags(through(HTML, "html")), key=str) == sorted(tags(HTML), key=str)
    assert rendered(through(MARKDOWN, "markdown")).count("<") == rendered(MARKDOWN).count("<")
    assert len(list(srt.parse(through(SRT, "srt")))) == 4
    check_with_msgfmt(through(PO, "po"))


@given(HOSTILE, HOSTILE)
def test_no_translation_breaks_a_format(before, after):
    def through(text, format, **options):
        return translated(text, format, lambda words: before + words + after, **options)

    assert tags(through(HTML, "html")) == tags(HTML)
    markdown = re.sub(r"\A---.*?---|\[\^1\]:?", "", MARKDOWN, flags=re.DOTALL)
    assert tags(rendered(through(markdown, "markdown"))) == tags(rendered(markdown))

    def cues(text):
        return [(cue.index, cue.start, cue.content.count("\n")) for cue in srt.parse(text)]

    assert cues(through(SRT, "srt")) == cues(SRT)
    old, new = (
        list(csv.reader(io.StringIO(text, newline=""), delimiter=";"))
        for text in (TABLE, through(TABLE, "table", columns=["Текст"]))
    )
    assert [row[::2] for row in new] == [row[::2] for row in old]
    assert not any(row[1].startswith(("=", "+", "-")) for row in new[:3])
    check_with_msgfmt(through(PO, "po"))
