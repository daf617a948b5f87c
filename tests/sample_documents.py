"""A document of each format, and stand-ins for the model, whose output the tests choose."""

import shutil
import subprocess

import pytest

from bgnmt.text.scripts import romanize
from bgnmt.translating.documents import translate_document
from bgnmt.translating.passages import TranslatedPassage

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


def check_with_msgfmt(catalogue):
    if not shutil.which("msgfmt"):
        pytest.skip("needs gettext")
    command = ["msgfmt", "--check", "-o", "out.mo", "-"]
    result = subprocess.run(command, input=catalogue.encode(), capture_output=True)
    assert result.returncode == 0, f"{result.stderr.decode()}\n{catalogue}"
