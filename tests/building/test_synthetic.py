from pathlib import Path

from helpers import (
    pairs_of,
)

from bgnmt.building import synthetic
from bgnmt.text import windows
from bgnmt.training.signals import StopRequest


def test_translating_goes_on_where_it_was_killed(translator, monkeypatch):
    monkeypatch.setattr(windows, "WINDOW_LINES", 4)
    lines = [source for source, _ in pairs_of("test")[:10]]
    whole, broken = Path("whole.jsonl"), Path("broken.jsonl")
    synthetic.write_corpus(whole, lines, translator, StopRequest())
    synthetic.write_corpus(broken, lines, translator, StopRequest(), minutes=1e-9)
    assert broken.read_text().count("\n") == 4
    with broken.open("a") as file:
        file.write('{"bg": "half a l')
    synthetic.write_corpus(broken, lines, translator, StopRequest())
    assert broken.read_text() == whole.read_text() and whole.read_text().count("\n") == 10


def test_a_quick_translation_that_loses_a_number_is_left_out(translator):
    lines = ["Жената купува книга.", "Жената купува 1234 книги."]
    synthetic.write_corpus(Path("out.jsonl"), lines, translator, StopRequest(), quickly=True)
    assert (
        Path("out.jsonl").read_text() == f'{{"bg": "{lines[0]}", "en": "The woman buys a book."}}\n'
    )
