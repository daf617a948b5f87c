import pytest
from helpers import pairs_of

from bgnmt.translating import doubts

SOURCES, TARGETS = map(list, zip(*pairs_of("test")[:10], strict=True))


def test_doubts_are_marked_and_logged_by_line(translator, caplog):
    lines = [SOURCES[0], "This is not Bulgarian."]
    assert [best.doubts for (best,) in translator.n_best(lines, 1)] == [(), (doubts.COPIED,)]
    translator.translate(lines)
    assert "Line 2" in caplog.text


def test_each_reason_is_logged_once_with_its_lines(caplog):
    doubts.log_doubts([(1, "a"), (2, "a"), (2, "b"), (3, "a"), (5, "a"), (6, "a")])
    assert caplog.messages == ["Line 1-3, 5, 6: a.", "Line 2: b."]


def test_a_lost_number_is_worse_than_any_other_doubt():
    lost = doubts.severity([doubts.missing("number", "5")])
    assert lost > doubts.severity([doubts.SHORT, doubts.LOOP]) > 0
    assert doubts.severity([doubts.UNLIKELY]) == 0


@pytest.mark.parametrize(
    ("source", "translation", "is_short"),
    [
        ("Добре.", "OK.", False),
        ("Да. Това е дълъг отговор.", "Yes.", True),
        ("The teacher bought a book.", "老师买了书。", False),
    ],
)
def test_short_translations(source, translation, is_short):
    assert doubts.is_short(source, translation) == is_short
