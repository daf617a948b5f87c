from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bgnmt.text.casing import Casing
from bgnmt.text.cleaning import normalize
from bgnmt.text.sentences import halving_point, possible_ends, split_sentences
from bgnmt.text.tokenizers import WordTokenizer

WORDS = "трябва това да на за защита правата гласувах доклада много България ЕС Иван Петров"
CASING = Casing(WordTokenizer.learn(Counter(WORDS.split()), 1))
NEXT = "Трябва да защитим потребителите."


@pytest.mark.parametrize("casing", [CASING, None])
@pytest.mark.parametrize(
    "sentences",
    [
        ["Да.", "Не!", "Може би?", "„Добре.“", "Край"],
        ["Ние подкрепяме усилията им.", NEXT],
        ["Не знаем каква е.", NEXT],
        ["Видях я.", NEXT],
        ["Аз подкрепям член 5.", NEXT],
        ["Гласувах за доклада.", "27 държави го подкрепят.", "🙂 Добре."],
        ["гласувах за доклада.", "трябва да спрем.", "защо?", "така"],
        ["Беше през 2009 г.", "След това спря."],
        ["Съветът прие решението през 2009 г.", "България го подкрепи."],
        ["Има хляб, сирене и т.н.", "Иван яде."],
        ["През 2007 г. България се присъедини."],
        ["Освен това на 5 юни 2003 г. Съветът отказа, а до 2013 г. ЕС ще реши."],
        ["Дадоха 3 млрд. EUR от бюджета на зам.-мин. Петров."],
        ["Съгласно чл. 5 и проф. Петров, т.е. И. Иванов, това е така."],
        ["Учи в училище им. Васил Левски в с. Бояна, на ул. Нова, на англ. език."],
        ["в писмена форма. - (DE) Гласувах за."],
        ["1. Откриване на заседанието"],
        ["Mr. Smith met J. Doe in the U.S. Senate.", "He left."],
        ["Es sind ca. Zehn im Haus Nr. Drei.", "Gut."],
        ["यह अच्छा है।", "वह आया।"],
    ],
)
def test_sentence_ends(sentences, casing):
    assert split_sentences(" ".join(sentences), "bg", casing) == sentences


@pytest.mark.parametrize("sentences", [["老师买了书。", "医生丢了钥匙。"], ["Това е краят.", NEXT]])
def test_ends_without_a_space(sentences):
    assert split_sentences("".join(sentences)) == sentences


def test_the_vocabulary_tells_a_name_from_a_first_word():
    assert len(split_sentences("Струва 5 млн. Трябва да платим.", "bg", CASING)) == 2
    assert len(split_sentences("Взе витамин C. Трябва да спи.", "bg", CASING)) == 2
    assert len(split_sentences("Видях вчера И. Петров.", "bg", CASING)) == 1


def test_ordinals_depend_on_the_language():
    assert [len(split_sentences("Er kam am 5. Mai an.", code)) for code in ("de", "en")] == [1, 2]


def test_a_doubtful_stop_is_a_possible_end():
    text = "Взе само витамин C. България и проф. Петров спят."
    assert [text[end:] for end in possible_ends(text, 4)] == ["България и проф. Петров спят."]


@given(st.text('Абг5 .,!?-"(。老', min_size=2).map(normalize).filter(lambda text: len(text) > 1))
def test_splitting_loses_nothing(text):
    sentences = split_sentences(text, "bg", CASING)
    assert all(sentences)
    assert "".join(sentences).replace(" ", "") == text.replace(" ", "")
    assert 0 < halving_point(text) < len(text)
