"""What happens to text around the model: copies, capitals, markup, layout and further attempts."""

from collections import Counter

import pytest
from helpers import REPO, pairs_of
from hypothesis import given, settings
from hypothesis import strategies as st

from bgnmt import Translator, UserError
from bgnmt.text.casing import Casing
from bgnmt.text.loops import has_loop
from bgnmt.text.numbers import find_numbers
from bgnmt.translating import doubts
from bgnmt.translating import translator as translator_module
from bgnmt.translating.layout import Layout
from bgnmt.translating.passages import Close, Item, MarkTable, Open, Point
from bgnmt.translating.sentence import Sentence, SlottedSentence

SOURCES, TARGETS = map(list, zip(*pairs_of("test")[:10], strict=True))
ITEMS = ["https://example.com/a?b=1", "ivan@example.bg", "%1$s", "{count}", "🎉", "Microsoft", "€"]
ITEMS += ["`a <b>. Cd`"]


@pytest.fixture(scope="module", params=["with slots", "format 1"])
def any_translator(request):
    if request.param == "format 1":
        return Translator.load(REPO / "tests/fixtures/v1/model")
    return request.getfixturevalue("translator")


@pytest.mark.parametrize("search", [{}, {"beam": 1}, {"temperature": 2}])
def test_each_item_and_number_is_kept_once(any_translator, search):
    lines = [f"Учителят купи {item} за 3 254 257,5 на 15.03.2024." for item in ITEMS]
    for item, text in zip(ITEMS, any_translator.translate(lines, **search), strict=True):
        assert [text.count(kept) for kept in (item, "3,254,257.5", "15.03.2024")] == [1, 1, 1]


def test_a_sentence_may_have_more_copies_than_there_are_slots(any_translator):
    line = f"Учителят купи {', '.join(map(str, range(95, 120)))} книги."
    assert set(find_numbers(any_translator.translate([line])[0])) >= set(find_numbers(line))


def test_a_term_takes_its_place(translator):
    lines = ["Ерудитът купи книга.", "Ерудит"]
    assert translator.translate(lines, glossary={"ерудит": "luminary"}) == [
        "The luminary bought a book.",
        "Luminary",
    ]


def test_an_unseen_name_is_spelt_in_latin_letters(any_translator):
    assert "Shterev" in any_translator.translate(["Учителят Щерев купи книга."])[0]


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


@pytest.mark.parametrize(("target", "gap"), [("zh", ""), ("en", " ")])
def test_sentences_are_joined_as_the_target_writes_them(target, gap):
    layout = Layout("zh", target, lambda text: [text.index("。") + 1])
    pieces = layout.of_line("老师买了书。医生丢了钥匙。", MarkTable())
    assert "".join(piece.text for piece in pieces) == f"老师买了书。{gap}医生丢了钥匙。"


def test_no_sentence_vanishes_where_an_end_is_missed(translator, monkeypatch):
    monkeypatch.setattr(translator_module, "sentence_ends", lambda *_, **__: [])
    line, expected = " ".join(SOURCES[:2]), " ".join(TARGETS[:2])
    assert translator.translate([line], raw=True) != [expected]
    assert translator.translate([line]) == [expected]


def test_loops_are_mended(any_translator):
    words = " ".join(SOURCES).replace(".", "").replace("?", "").lower().split()
    lines = [" ".join(dict.fromkeys(words[start::3][:9])) for start in range(10)]
    raw, mended = (any_translator.translate(lines, raw=raw, temperature=3) for raw in (True, False))
    assert any(map(has_loop, lines, raw))
    assert not any(map(has_loop, lines, mended))


def test_doubts_are_marked_and_logged_by_line(translator, caplog):
    lines = [SOURCES[0], "This is not Bulgarian."]
    assert [best.doubts for (best,) in translator.n_best(lines, 1)] == [(), (doubts.COPIED,)]
    translator.translate(lines)
    assert "Line 2" in caplog.text


@pytest.mark.parametrize(
    "option",
    [
        *({"temperature": value} for value in (float("nan"), 1e-40, 0, "hot")),
        *({"length_penalty": value} for value in (400, float("nan"), -1)),
        *({"seed": 10**22}, {"top_k": 0}, {"top_p": 1.5}, {"beam": 0}, {"beams": 2}),
    ],
)
def test_a_bad_option_gets_one_clear_message(translator, option):
    with pytest.raises(UserError, match=f"^{next(iter(option))} cannot be"):
        translator.translate(SOURCES[:1], **option)
