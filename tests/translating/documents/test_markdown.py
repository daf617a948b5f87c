import pytest
from sample_documents import MARKDOWN, rewriting, translated, with_latin

from bgnmt.text.scripts import romanize
from bgnmt.translating.documents import translate_document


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
