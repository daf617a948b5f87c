from sample_documents import rewriting

from bgnmt.text.scripts import romanize
from bgnmt.translating.documents import translate_document
from bgnmt.translating.documents.spans import join, trim
from bgnmt.translating.passages import Close, Item, Open, Point


def test_a_line_break_ends_a_passage_unless_the_sentence_goes_on():
    model = rewriting(romanize)
    translate_document(model, "<p>Иван Петров<br>\nУлица на<br>розите</p>", "html")
    assert model.passages == [["Иван Петров"], ["Улица на", Point("<br>"), "розите"]]


def test_space_points_and_enclosing_pairs_stay_outside_the_prose():
    parts = [
        " ",
        Open("<i>"),
        "едно ",
        Open("<b>"),
        "две",
        Close("</b>"),
        Close("</i>"),
        Point("<br>"),
    ]
    before, prose, after = trim(parts)
    assert (join(before), join(prose), join(after)) == (" <i>", "едно <b>две</b>", "</i><br>")


def test_only_text_is_escaped():
    assert join(["a", Item("b"), "c"], str.upper) == "AbC"
