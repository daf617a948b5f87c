import pytest
from helpers import pairs_of

from bgnmt.translating.layout import Layout
from bgnmt.translating.passages import MarkTable

SOURCES, TARGETS = map(list, zip(*pairs_of("test")[:10], strict=True))


@pytest.mark.parametrize(
    "layout", ["1. {}", "1.2 {}", "• {}", "> - {}", "## {}", "(12) {}", '"{}"', "- «{}»"]
)
def test_list_markers_and_enclosing_quotes_survive(translator, layout):
    assert translator.translate([layout.format(SOURCES[0])]) == [layout.format(TARGETS[0])]


@pytest.mark.parametrize(("target", "gap"), [("zh", ""), ("en", " ")])
def test_sentences_are_joined_as_the_target_writes_them(target, gap):
    layout = Layout("zh", target, lambda text: [text.index("。") + 1])
    segments = layout.of_line("老师买了书。医生丢了钥匙。", MarkTable())
    assert "".join(segment.text for segment in segments) == f"老师买了书。{gap}医生丢了钥匙。"


@pytest.mark.parametrize(
    ("target", "line", "around"),
    [
        ("en", "  в) „Да“", "  c) “{}”"),
        ("ru", "в) „Да“", "в) „{}“"),
        ("en", "1.2.\tДа\t", "1.2.\t{}\t"),
    ],
)
def test_the_model_is_shown_only_the_sentence(target, line, around):
    segments = Layout("bg", target, lambda text: []).of_line(line, MarkTable())
    assert [segment.text for segment in segments if segment.is_sentence] == ["Да"]
    assert "".join("{}" if each.is_sentence else each.text for each in segments) == around
