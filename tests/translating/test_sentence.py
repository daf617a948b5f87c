import pytest
from helpers import pairs_of

from bgnmt.text.casing import Casing
from bgnmt.translating.sentence import Sentence, SlottedSentence

SOURCES, TARGETS = map(list, zip(*pairs_of("test")[:10], strict=True))


@pytest.mark.parametrize(
    ("source", "written", "restored"),
    [
        ("През 21-ви век", "In the ①th century", "In the 21st century"),
        ("Това е данък.", "This is a ①.", "This is an excise duty."),
        ("ТОВА СА ДАНЪЦИ", "These are ①s", "THESE ARE EXCISE DUTIES"),
        ("Вижте www.a.bg днес.", "See today. ①", "See today www.a.bg."),
        ("Вижте www.a.bg днес;", "in writing. - (DE) See ①s today.", "See www.a.bg today;"),
    ],
)
def test_the_words_around_a_slot_are_fitted_to_it(translator, source, written, restored):
    glossary = translator.glossary({"данък": "excise duty"})
    sentence = Sentence.parse(source, "bg", "en", Casing(translator.tokenizer), glossary)
    slotted = SlottedSentence(sentence, {"①": sentence.copies[0]}, endings=True)
    assert slotted.restore(slotted.tidy(slotted.with_each_slot_once(written))) == restored


@pytest.mark.parametrize(
    ("text", "languages", "copies"),
    [
        ("Ein Mann mit Schutzhelm.", ("de", "en"), []),
        ("Благодаря за Вашия отговор и Вашата книга.", ("bg", "en"), []),
        ("Он видел Щербакова.", ("ru", "en"), []),
        ("Той извика: „Затворете прозореца!“", ("bg", "en"), []),
        ("Ползвам Google chrome iOS днес.", ("bg", "en"), ["Google", "chrome iOS"]),
        (
            "In Python 3.11, 2.5 at 11.30 a.m.",
            ("en", "de"),
            ["Python", "3.11", "2,5", "11.30"],
        ),
    ],
)
def test_what_is_copied(translator, text, languages, copies):
    glossary = translator.glossary({"Google": ""})
    sentence = Sentence.parse(text, *languages, Casing(translator.tokenizer), glossary)
    assert [copy.text for copy in sentence.copies] == copies


def test_restoring_changes_nothing_that_was_right(translator):
    casing = Casing(translator.tokenizer)
    numbers = Sentence.parse("От 1250 проби средното е 1,250.", "bg", "en", casing, None)
    assert SlottedSentence(numbers, {}, True).restore("Of 1250, 1.250.") == "Of 1250, 1.250."
    chinese = Sentence.parse("Keep {name} here.", "en", "zh", casing, None)
    assert (
        SlottedSentence(chinese, {"①": chinese.copies[0]}, True).restore("①不删除。")
        == "{name}不删除。"
    )


def test_capitals_and_title_case_come_back(translator):
    assert translator.translate(map(str.upper, SOURCES)) == list(map(str.upper, TARGETS))
    assert translator.translate(["Учителят Купи Книга"]) == ["The Teacher Bought a Book"]


def test_the_model_reads_slots_and_a_careless_sentence_gets_its_stop(casing):
    sentence = Sentence.parse("учителят купи книга от www.a.bg днес", "bg", "en", casing, None)
    slotted = SlottedSentence(sentence, {"①": sentence.copies[0]}, endings=True)
    assert slotted.source() == "Учителят купи книга от ① днес."
    assert (slotted.source(0, 8), slotted.source(20)) == ("Учителят", "от ① днес.")


def test_numbers_in_neighbouring_slots_do_not_become_one(casing):
    sentence = Sentence.parse("Членове 114, 116 и 7", "bg", "en", casing, None)
    slotted = SlottedSentence(sentence, dict(zip("①②③", sentence.copies, strict=True)), True)
    assert slotted.restore("Articles ①②③") == "Articles 114, 116 7"
