import pytest

from bgnmt.text.loops import has_loop


@pytest.mark.parametrize(
    ("source", "translation", "loops"),
    [
        ("Цената е висока.", "The price price is high.", True),
        ("Има 25 души.", "There are 2500000000 people.", True),
        ("Той е добър.", "He is a good man and he is a good man too.", True),
        ("Зает съм.", "मैं काम में हूँ।", False),
        ("Не, не, не, не, не.", "No, no, no, no, no.", False),
        ("В ЕС и извън ЕС.", "In the European Union and outside the European Union.", False),
    ],
)
def test_loops(source, translation, loops):
    assert has_loop(source, translation) == loops
