from collections import Counter

import pytest
from helpers import pairs_of
from hypothesis import given, settings
from hypothesis import strategies as st

from bgnmt.translating.passages import Close, Item, Open, Point

SOURCES, TARGETS = map(list, zip(*pairs_of("test")[:10], strict=True))


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("Учителят купи <b>червена</b> книга.", "The teacher bought a <b>red</b> book."),
        ("<i>Жената купи <b>нов</b> стол.</i>", "<i>The woman bought a <b>new</b> chair.</i>"),
        ("“Учителят купи книга”", "“The teacher bought a book”"),
        ("Учителят<br>купи книга. 🙂", "The teacher<br>bought a book. 🙂"),
        ("  \tа) Учителят купи книга;\tв) 1,2", "  \ta) The teacher bought a book;\tc) 1.2"),
    ],
)
def test_markup_and_layout_stay_on_their_words(translator, source, target):
    assert translator.translate([source]) == [target]


def passages():
    words = st.sampled_from([*SOURCES[:2], "книга", " ", ". ", "Щерев", "12€", "\U000f0001", "„"])
    leaves = st.one_of(words, st.builds(Item, st.text("ab")), st.builds(Point, st.text("ab")))

    def pair(inner):
        return st.builds(lambda tag, parts: [Open(tag), *parts, Close(tag)], st.text("xy"), inner)

    def joined(inner):
        return st.lists(inner | pair(inner), max_size=4).map(lambda lists: sum(lists, []))  # noqa: RUF017

    return st.recursive(leaves.map(lambda leaf: [leaf]), joined, max_leaves=8)


@settings(max_examples=6)
@given(st.lists(passages(), min_size=5, max_size=8), st.booleans())
def test_markup_comes_back_once_and_nested(any_translator, batch, raw):
    results = any_translator.translate_passages(batch, beam=1, raw=raw)
    for parts, result in zip(batch, results, strict=True):
        markup = [part for part in result.parts if not isinstance(part, str)]
        assert Counter(markup) == Counter(part for part in parts if not isinstance(part, str))
        unclosed = []
        for part in markup:
            if isinstance(part, Open):
                unclosed.append(part.value)
            elif isinstance(part, Close):
                assert unclosed.pop() == part.value
