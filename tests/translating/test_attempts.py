"""What further attempts guarantee, for models with and without slots."""

import copy
from itertools import product

import pytest
from helpers import pairs_of

from bgnmt.text.loops import has_loop
from bgnmt.translating import doubts

SOURCES, TARGETS = map(list, zip(*pairs_of("test")[:10], strict=True))
ITEMS = ["https://example.com/a?b=1", "ivan@example.bg", "%1$s", "{count}", "🎉", "Microsoft", "€"]
ITEMS += ["`a <b>. Cd`"]


@pytest.mark.parametrize("search", [{}, {"beam": 1}, {"temperature": 2}])
def test_each_item_and_number_is_kept_once(any_translator, search):
    lines = [f"Учителят купи {item} за 3 254 257,5 на 15.03.2024." for item in ITEMS]
    for item, text in zip(ITEMS, any_translator.translate(lines, **search), strict=True):
        assert [text.count(kept) for kept in (item, "3,254,257.5", "15.03.2024")] == [1, 1, 1]


def test_a_term_takes_its_place(translator):
    lines = ["Ерудитът купи книга.", "Ерудит"]
    sentence, word = translator.translate(lines, glossary={"ерудит": "luminary"})
    assert sentence.startswith("The ") and sentence.endswith(" luminary bought a book.")
    assert word == "Luminary"


def test_an_unseen_name_is_spelt_in_latin_letters(any_translator):
    assert "Shterev" in any_translator.translate(["Учителят Щерев купи книга."])[0]


def test_loops_are_mended(any_translator):
    words = " ".join(SOURCES).replace(".", "").replace("?", "").lower().split()
    lines = [" ".join(dict.fromkeys(words[start::3][:9])) for start in range(10)]
    loops = {True: 0, False: 0}
    for raw, search in product(loops, [{"beam": 1}, {"temperature": 1.5}, {"temperature": 3}]):
        loops[raw] += sum(map(has_loop, lines, any_translator.translate(lines, raw=raw, **search)))
    assert loops[False] < loops[True] / 2


def test_bytes_that_spell_nothing_are_dropped_and_reported(translator):
    half_a_letter = translator.tokenizer.pieces.index("<0xE2>")

    def with_half_a_letter(function, items, *arguments):
        return [
            [found._replace(tokens=[half_a_letter, *found.tokens]) for found in hypotheses]
            for hypotheses in function(items, *arguments)
        ]

    spoilt = copy.copy(translator)
    spoilt.run = with_half_a_letter
    ((found,),), (expected,) = spoilt.n_best(SOURCES[:1], 1), translator.translate(SOURCES[:1])
    assert (found.text, found.doubts) == (expected, (doubts.BROKEN,))
