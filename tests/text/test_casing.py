from collections import Counter

import pytest

from bgnmt.text.casing import Casing, apply_style
from bgnmt.text.tokenizers import WordTokenizer

WORDS = "това на за защита правата гласувах много България ЕС Иван Петров"
CASING = Casing(WordTokenizer.learn(Counter(WORDS.split()), 1))


@pytest.mark.parametrize(
    ("text", "style", "cased"),
    [
        ("ГЛАСУВАХ ЗА БЪЛГАРИЯ И ЕС", "capitals", "Гласувах за България и ЕС"),
        ("Защита На Правата", "title", "Защита на правата"),
        ("В ЕС", "plain", "В ЕС"),
        ("Това е за Защита.", "plain", "Това е за Защита."),
        ("Иван Петров", "plain", "Иван Петров"),
        ("гласувах за ес", "plain", "Гласувах за ЕС"),
        ("Това е МНОГО за НАТО", "plain", "Това е много за НАТО"),
    ],
)
def test_usual_capitals_are_restored(text, style, cased):
    assert CASING.style(text) == style
    assert CASING.restore(text, style) == cased


def test_title_case_leaves_short_words_alone():
    assert apply_style("The rights of the user's car", "title") == "The Rights of the User's Car"


def test_a_model_that_knows_no_capitals_is_given_none():
    casing = Casing(WordTokenizer.learn(Counter(["ein", "mann"]), 1))
    assert casing.restore("ein mann", "plain") == "ein mann"
