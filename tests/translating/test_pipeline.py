"""Which sentences are copied, and which are translated in pieces."""

from helpers import (
    pairs_of,
)

from bgnmt.text.numbers import find_numbers
from bgnmt.text.sentences import halving_point
from bgnmt.translating import translator as translator_module

SOURCES, TARGETS = map(list, zip(*pairs_of("test")[:40], strict=True))


def test_a_sentence_longer_than_the_context_is_translated_to_its_end(translator):
    line = "; ".join(source[:-1] for source in SOURCES[:30])
    assert len(translator.tokenizer.encode(line)) > 3 * translator.context
    halves = [line[: halving_point(line)], line[halving_point(line) :]]
    assert translator.translate([line]) == [" ".join(translator.translate(halves))]
    assert translator.translate(["я" * 2000, "🙂" * 100])[0]


def test_lines_without_words_are_kept_as_they_are(translator):
    lines = ["* * *", "- 12 -", "🙂", f"\x1b[32m{SOURCES[0]}\x1b[0m"]
    assert translator.translate(lines) == [*lines[:3], TARGETS[0]]


def test_a_sentence_may_have_more_copies_than_there_are_slots(any_translator):
    line = f"Учителят купи {', '.join(map(str, range(95, 120)))} книги."
    assert set(find_numbers(any_translator.translate([line])[0])) >= set(find_numbers(line))


def test_no_sentence_vanishes_where_an_end_is_missed(translator, monkeypatch):
    monkeypatch.setattr(translator_module, "sentence_ends", lambda *_, **__: [])
    line, expected = " ".join(SOURCES[:2]), " ".join(TARGETS[:2])
    assert translator.translate([line], raw=True) != [expected]
    assert translator.translate([line]) == [expected]
