import pytest
from sample_documents import HTML, translated, with_latin


def test_html():
    prose = ["Заглавие", "Гласувах", "против", "доклада", "снимка", "Начало", "Край"]
    expected = with_latin(HTML, *prose).replace('"bg"', '"en"').replace("windows-1251", "utf-8")
    assert translated(HTML, "html") == expected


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


def test_a_tag_that_is_never_closed_hides_the_rest_as_in_a_browser():
    assert translated("<p>едно &</p>две <a href=три", "html") == "<p>edno &amp;</p>dve <a href=три"
    assert translated("едно &", "html") == "edno &amp;"
