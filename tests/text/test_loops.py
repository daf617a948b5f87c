import pytest

from bgnmt.text.loops import has_loop, without_doubled_phrases


@pytest.mark.parametrize(
    ("source", "translation", "loops"),
    [
        ("Цената е висока.", "The price price is high.", True),
        ("Има 25 души.", "There are 2500000000 people.", True),
        ("Той е добър.", "He is a good man and he is a good man too.", True),
        ("Не, не, не, не, не.", "No, no, no, no, no.", False),
        ("В ЕС и извън ЕС.", "In the European Union and outside the European Union.", False),
    ],
)
def test_loops(source, translation, loops):
    assert has_loop(source, translation) == loops


@pytest.mark.parametrize(
    ("source", "translation", "cut"),
    [
        ("Пак е късно.", "Once again, once again, it is late.", "Once again, it is late."),
        ("Цената е висока.", "The price price price is high.", "The price is high."),
        ("Не, не.", "No, no.", "No, no."),
        ("Това е темата.", "This is the theme, so so-called.", "This is the theme, so so-called."),
        ("Милион.", "1 000 000.", "1 000 000."),
    ],
)
def test_a_phrase_that_only_the_translation_doubles_is_said_once(source, translation, cut):
    assert without_doubled_phrases(source, translation) == cut
