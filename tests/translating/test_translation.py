import pytest

from bgnmt.translating.translation import Translation, join_best


def option(text, log_probability, tokens=1, **more):
    return Translation(text, log_probability=log_probability, tokens=tokens, **more)


def test_the_best_combinations_come_first():
    first, second = [option("A", -1), option("B", -2)], [option("C", -1), option("D", -4)]
    best = join_best([first, [Translation(" ")], second], n=3, length_penalty=1)
    assert [(each.text, each.score) for each in best] == [("A C", -1), ("B C", -1.5), ("A D", -2.5)]


@pytest.mark.parametrize(("length_penalty", "text"), [(0, "short"), (1, "long")])
def test_the_length_penalty_decides(length_penalty, text):
    (best,) = join_best([[option("short", -2, 1), option("long", -3, 3)]], 1, length_penalty)
    assert best.text == text


def test_a_line_has_each_doubt_of_its_sentences_once():
    segments = [
        [option("A", -1, doubts=("x",))],
        [option("B", -1, complete=False, doubts=("y", "x"))],
    ]
    assert join_best(segments, 1, 1) == [Translation("AB", -1, -2, 2, False, ("x", "y"))]
