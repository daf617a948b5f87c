"""Each format, with stand-ins for the model, whose output the tests choose."""

import csv
import io
import re
import shutil
import subprocess
from html.parser import HTMLParser

import polib
import pytest
import srt
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bgnmt import UserError
from bgnmt.text.scripts import romanize
from bgnmt.translating.documents import MAX_CHARACTERS, NO_PROSE, NOT_WRITTEN, translate_document
from bgnmt.translating.documents.paragraphs import looks_wrapped
from bgnmt.translating.passages import Close, Item, Open, Point, TranslatedPassage

MARKDOWN = """\
---
title: Заглавие
---
# Първа *глава*

Текст с `код тук`, [връзка](http://пример.bg/а "заглавие") и ![снимка](а.png).[^1]

- [x] Задача
  1. Вложена **точка**

> Цитат<br>и <https://пример.bg>

| Име | Брой |
|-----|-----:|
| Иван | <img alt="Знак"> |

Подзаглавие
---

```python
print("здравей")
```

<div align="center"><b>Блок</b><img alt="Лого"></div>

[^1]: Бележка
"""
HTML = """\
<!DOCTYPE html>
<html lang="bg"><head><meta charset="windows-1251"><title>Заглавие</title>
<style>p::before { content: "стил" }</style></head>
<body><!-- коментар -->
<P class=а>Гласувах <b>против</b> доклада &amp; <code>кода</code>.<br>
<img src="а.png" alt="снимка"><p translate="no">Запазено</p>
<ul><li><a href="/а?б=1&amp;в=2">Начало</a><li>Край</ul>
<script>let а = "<p>скрипт</p>"</script></body></html>
"""
SRT = """\
1
00:00:01,000 --> 00:00:02,000
{\\an8}<i>Първи надпис.</i>

2
00:00:03,000 --> 00:00:04,000
- Кой е?
- Аз съм.

3
00:00:05,000 --> 00:00:06,000
<i>Това изречение</i>

4
00:00:07,000 --> 00:00:08,000
<i>продължава тук.</i>
"""
PO = r"""# коментар
msgid ""
msgstr ""
"Language: \n"
"Content-Type: text/plain; charset=CHARSET\n"
"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\n"

#: а.c:1
#, c-format
msgid "Отвори \"%s\" от %d%%\n"
msgstr ""

#, python-brace-format
msgid "Един файл в {where}"
msgid_plural "Много файлове в {where}"
msgstr[0] ""
msgstr[1] ""

msgctxt "меню"
msgid "_Изход"
msgstr ""

msgid "Готово"
msgstr "Done"
"""
TABLE = 'код;Текст;цена\r\nа1;"Първи; ""втори""\nтрети";1,5\r\nб2;Четвърти;\r\nв3;=СУМА(А1);2\r\n'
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


class StandIn:
    """Gives each passage to a function, and keeps those that it saw."""

    def __init__(self, change, languages=("bg", "en")):
        self.change, self.languages, self.passages = change, languages, []

    def direction(self, to=None):
        return self.languages

    def translate_passages(self, passages):
        self.passages += passages
        return [TranslatedPassage(self.change(parts), ()) for parts in passages]


def rewriting(change):
    return StandIn(lambda parts: [change(p) if isinstance(p, str) else p for p in parts])


def translated(text, format, change=romanize, **options):
    return translate_document(rewriting(change), text, format, **options).text


def with_latin(text, *prose):
    """Return the text with just these stretches romanized."""
    for words in prose:
        assert words in text
        text = text.replace(words, romanize(words))
    return text


def tags(page):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, list(dict(attributes))))
    parser.handle_endtag = found.append
    parser.feed(page)
    return found


def rendered(markdown):
    return MarkdownIt().enable(["table", "strikethrough"]).render(markdown)


def check_with_msgfmt(catalogue):
    if not shutil.which("msgfmt"):
        pytest.skip("needs gettext")
    command = ["msgfmt", "--check", "-o", "out.mo", "-"]
    result = subprocess.run(command, input=catalogue.encode(), capture_output=True)
    assert result.returncode == 0, f"{result.stderr.decode()}\n{catalogue}"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_markdown(newline):
    prose = ["Първа", "глава*", "Текст с", "[връзка", "снимка", "Задача", "Вложена", "точка"]
    prose += ["Цитат<br>и", "Име", "Брой", "Иван", "Подзаглавие", "Блок", "Бележка"]
    prose += ["Лого", "Знак"]
    expected = with_latin(MARKDOWN, *prose).replace(") и ![", ") i ![")
    found = translated("\ufeff" + MARKDOWN.replace("\n", newline), "markdown")
    assert found == "\ufeff" + expected.replace("\n", newline)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "text",
    [
        '+++\ntitle = "код"\n\ntags = ["а_б"]\n+++\nТекст\n',
        '{\n  "title": "код",\n  "draft": true\n}\n\nТекст\n',
        "Текст\n{% highlight c %}\n// код\n\nx *= 2;\n{% endhighlight %}\nТекст\n",
        "- Текст\n\n  {%- raw -%}\n  # код\n  x = 1\n  {%- endraw -%}\n- Текст\n",
        "{{< highlight go >}}\n// код\nx := 1\n{{< /highlight >}}\n\nТекст\n",
        "{% raw %}\nТекст\n```\nкод\n```\n{% endraw %}\n",
        "{% highlight c %}\n\nТекст\n",
        "Текст\n: Текст\n: Текст\n\nТекст\n\n:   Текст <abbr title='Текст'>x</abbr>\n",
        "Текст\nТекст\n: Текст\nТекст\n: Текст\n",
        "Текст $5 Текст `$HOME код` Текст $x_код$ Текст $`код`$\n",
        'Текст <span translate="no">Бояна <span>*и*</span> код</span> Текст\n',
        '[Текст <b class="notranslate">код</b>](а) <img translate=no alt="код"> Текст\n',
        'Текст `<img alt="Тук">` Текст <img alt="Текст">\n\n<p><img alt="Текст">Текст</p>\n',
    ],
)
def test_markdown_as_sites_write_it(text, newline):
    text = text.replace("\n", newline)
    document = translate_document(rewriting(romanize), text, "markdown")
    assert document == (with_latin(text, "Текст"), [])


@pytest.mark.parametrize(
    "page",
    [
        '<table><tr><td translate="no">Име<tr><td>Текст</table>',
        '<table><thead translate="no"><tr><th>Име<tbody><tr><td>Текст</table>',
        '<table><tr><td translate="no"><table><tr><td>Име</table>Име<td>Текст</table>',
        '<ul><li class="notranslate"><p>Име<li>Текст</ul>',
        '<ul><li class="notranslate">Име<ul><li>Име<li>Име</ul><li>Текст</ul>',
        '<dl><dt translate="no">Име<dd>Текст</dl>',
        '<p translate="no"><b>Име<h2>Текст</h2><p translate="no">Име<hr/>Текст',
        '<div translate="no"><p>Име<p>Име</div>Текст',
    ],
)
def test_an_opt_out_ends_with_its_element_though_end_tags_are_left_out(page):
    assert translated(page, "html") == with_latin(page, "Текст")


def test_html():
    prose = ["Заглавие", "Гласувах", "против", "доклада", "снимка", "Начало", "Край"]
    expected = with_latin(HTML, *prose).replace('"bg"', '"en"').replace("windows-1251", "utf-8")
    assert translated(HTML, "html") == expected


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


def test_a_line_break_ends_a_passage_unless_the_sentence_goes_on():
    model = rewriting(romanize)
    translate_document(model, "<p>Иван Петров<br>\nУлица на<br>розите</p>", "html")
    assert model.passages == [["Иван Петров"], ["Улица на", Point("<br>"), "розите"]]


def test_a_tag_that_is_never_closed_hides_the_rest_as_in_a_browser():
    assert translated("<p>едно &</p>две <a href=три", "html") == "<p>edno &amp;</p>dve <a href=три"
    assert translated("едно &", "html") == "edno &amp;"


def test_subtitles_keep_their_times_and_share_out_a_sentence():
    model = rewriting(romanize)
    assert translate_document(model, SRT, "srt").text == romanize(SRT)
    assert model.passages[1:] == [["Кой е?"], ["Аз съм."], ["Това изречение продължава тук."]]


def test_a_pause_or_a_named_speaker_begins_a_new_subtitle_passage():
    text = "1\n00:00:01,000 --> 00:00:02,000\nИВАН: Здравей\nМАРИЯ: Как си\n\n"
    text += "2\n00:10:00,000 --> 00:10:02,000\nпосле в\n10:30 тръгнахме\n"
    model = rewriting(romanize)
    assert translate_document(model, text, "srt").text == romanize(text)
    assert model.passages == [["ИВАН: Здравей"], ["МАРИЯ: Как си"], ["после в 10:30 тръгнахме"]]


@pytest.mark.parametrize(
    ("source", "message", "expected"),
    [
        ("bg", "Из_ход", "_Изход"),
        ("bg", "По&ле user_name", "&Поле user_name"),
        ("bg", "Невалидно поле user_name", None),
        ("bg", "Отвори my_file.txt или моят_файл.txt", None),
        ("bg", "Отдел R&D", None),
        ("bg", "Виж https://a.org/?a=1&b=2", None),
        ("bg", "Виж https://a.org/а_б", None),
        ("en", "E&xit", "&Exit"),
        ("en", "Save _as my_file.txt", "_Save as my_file.txt"),
        ("en", "Invalid user_name", None),
        ("en", "Our R&D", None),
        ("en", "See https://a.org/?a=1&b=2", None),
    ],
)
def test_only_a_menus_key_is_taken_for_an_accelerator(source, message, expected):
    model = StandIn(lambda parts: [*parts, "!"], (source, "de"))
    text = translate_document(model, f'msgid "{message}"\nmsgstr ""\n', "po").text
    assert polib.pofile(text)[0].msgstr == (expected or message) + "!"


def test_a_catalogue_is_filled_in():
    text = translated(PO, "po")
    check_with_msgfmt(text)
    catalogue = polib.pofile(text)
    assert [entry.msgstr_plural or entry.msgstr for entry in catalogue] == [
        'Otvori "%s" ot %d%%\n',
        {0: "Edin fayl v {where}", 1: "Mnogo faylove v {where}"},
        "_Izhod",
        "Done",
    ]
    assert catalogue.metadata["Language"] == "en"
    assert [e.msgid for e in catalogue] == [e.msgid for e in polib.pofile(PO)]


def test_a_catalogue_in_the_source_language_has_its_messages_translated():
    text = 'msgid ""\nmsgstr "Language: bg_BG\\n"\n\nmsgid "open <file>"\nmsgstr "отвори <файл>"\n'
    assert translated(text, "po") == with_latin(text, "отвори <файл>").replace("bg_BG", "en")


def test_arguments_that_change_places_are_numbered():
    model = StandIn(lambda parts: parts[::-1])
    text = translate_document(model, '#, c-format\nmsgid "%s на %s"\nmsgstr ""\n', "po").text
    assert text.endswith('msgstr "%2$s на %1$s"\n')


def test_what_a_format_cannot_hold_is_left_and_reported():
    text = '\n#, python-format\nmsgid "%s има %d"\nmsgstr ""\n'
    document = translate_document(StandIn(lambda parts: parts[::-1]), text, "po")
    assert document == (text, [(4, NOT_WRITTEN)])


def test_a_document_without_prose_is_reported():
    text = 'msgid "Open"\nmsgstr "Отвори"\n'
    assert translate_document(rewriting(romanize), text, "po") == (text, [(1, NO_PROSE)])


def test_a_tables_column():
    expected = with_latin(TABLE, "Първи", "втори", "трети", "Четвърти")
    assert translated(TABLE, "table", columns=["текст"]) == expected


@pytest.mark.parametrize("cells", ["Да, така е.\nНе; не,", '"Да" и не', '"Да, така е."\nНе'])
def test_a_table_of_one_column(cells):
    text = f"text\n{cells}\n"
    found = translated(text, "table", columns=["text"])
    assert found == romanize(text).replace('"Da" i', "“Da” i")


def test_paragraphs_are_joined_and_lists_are_not():
    wrapped = "  Това е един дълъг абзац, който е пренесен\nна следващия ред, а после и\nна трети."
    text = f"Заглавие\n========\n\n{wrapped}\n\n- едно\n- две\n"
    assert translated(text, "paragraphs") == romanize(
        text.replace(wrapped, wrapped.replace("\n", " "))
    )


def test_wrapped_text_is_told_from_sentences():
    line = "думите на това изречение стигат чак до края на реда, а после"
    assert looks_wrapped([line, line, line, "свършват."])
    assert not looks_wrapped([line.capitalize() + "."] * 4)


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
