import pytest

from bgnmt.translating.copies import (
    HIDDEN,
    Copy,
    Slots,
    find_items,
    find_names,
    has_new_number,
    hide,
    missing_copies,
)


def test_items_are_found_and_numbers_get_the_targets_marks(casing):
    items = find_items("Пиши на a@b.bg за Linux: 3 254,5 или €5.", "bg", "en", casing)
    assert [(item.text, item.kind) for item in items] == [
        ("a@b.bg", "literal"),
        ("Linux", "foreign"),
        ("3,254.5", "number"),
        ("€5", "literal"),
    ]


def test_a_first_word_is_a_name_only_if_it_looks_like_a_surname(casing):
    def names(sentence):
        return [copy.text for copy in find_names(sentence, "bg", "en", casing)]

    assert names("Щерев видя Пловдив.") == ["Shterev", "Plovdiv"]
    assert names("Пловдив е град.") == []


def test_hiding_keeps_every_offset():
    assert hide("за 25 лв", [Copy(3, 5, "25", "number")]) == f"за {HIDDEN * 2} лв"


@pytest.mark.parametrize(
    ("translation", "missing", "is_new"),
    [
        ("Levies of 2.5.", [], False),
        ("A levy of 25.", ["2.5"], True),
        ("A tax of 2.5 and 2.5.", ["levy", "2.5"], False),
    ],
)
def test_what_a_translation_lacks_or_adds(casing, translation, missing, is_new):
    copies = [Copy(0, 5, "levy", "term"), Copy(9, 12, "2.5", "number")]
    assert [copy.text for copy in missing_copies(copies, translation, casing)] == missing
    assert has_new_number(copies, translation) == is_new


def test_only_what_the_model_cannot_write_gets_a_slot_at_first(translator):
    slots = Slots(translator.tokenizer, trained=True)
    address, term = Copy(0, 6, "a@b.bg", "literal"), Copy(7, 12, "levy", "term")
    short, long = Copy(13, 15, "25", "number"), Copy(16, 21, "2,500", "number")
    assert slots.choose([address, term, short], everything=False) == [address]
    assert slots.choose([term, short, long], everything=False) == [short, long]
    assert slots.choose([term, short], everything=True) == [term, short]


def test_search_must_write_the_slots_in_use_and_no_others(translator):
    rule = Slots(translator.tokenizer, trained=True).rule([Copy(0, 2, "25", "number")], False)
    assert translator.tokenizer.decode(rule.once) == "①"
    assert translator.tokenizer.decode(rule.never) == "②③④⑤⑥⑦⑧0123456789"
