import re

from bgnmt.translating.passages import (
    Close,
    Item,
    MarkTable,
    Open,
    Point,
    cut,
    kind_of,
    split_markup,
    without_marks,
)


def test_tags_that_nest_are_pairs_and_the_others_are_points():
    assert split_markup("<b>a<i>b</B></i><br>") == [
        *(Open("<b>"), "a", Point("<i>"), "b", Close("</B>")),
        *(Point("</i>"), Point("<br>")),
    ]


def test_markup_that_is_no_tag_is_an_item():
    assert split_markup("a %s b", re.compile("%s")) == ["a ", Item("%s"), " b"]


def test_a_passage_comes_back_from_its_marks():
    table, parts = MarkTable(), [Open("*"), "a ", Item("`b`"), Close("*"), Point("<br>")]
    text = "".join(part if isinstance(part, str) else table.add(part) for part in parts)
    assert table.passage(text) == parts
    assert table.passage(without_marks(text)) == ["a ", Item("`b`")]
    assert [kind_of(mark) for mark in text[-3:]] == [Item, Close, Point]


def test_a_cut_counts_no_marks():
    table = MarkTable()
    opening, closing = table.add(Open("<b>")), table.add(Close("</b>"))
    assert cut(f"{opening}ab{closing} cd", [1, 3]) == [f"{opening}a", f"b{closing} ", "cd"]
