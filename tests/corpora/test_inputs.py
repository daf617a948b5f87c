from pathlib import Path

import pytest
from helpers import (
    bgnmt,
    refusal,
    write_corpus,
    write_lines,
)
from preparing import PAIRS, prepare, training_pairs

from bgnmt.corpora.inputs import Corpus, Inputs
from bgnmt.data.prepare import prepare as prepare_inputs
from bgnmt.data.prepared import Prepared
from bgnmt.recipe import Recipe, load_settings
from bgnmt.text.reading import TextFile


def test_exclude_takes_tables_and_only_the_files_that_follow_it():
    table = write_lines("a.tsv", map("\t".join, PAIRS))
    held = write_lines("held.tsv", map("\t".join, PAIRS[:7]))
    assert prepare("--tsv", table, "--exclude", held).manifest.dropped["excluded"] == 7
    assert "b.tsv" in refusal("prepare", "--tsv", table, "b.tsv", "--exclude", held)
    excluding = ["prepare", "--tsv", table, "--exclude"]
    assert "no text in empty" in refusal(*excluding, write_lines("empty", [""]))
    other = write_lines("other", ["Nothing."])
    assert "has a sentence of other" in bgnmt(*excluding, held, other).stderr


@pytest.mark.parametrize("name", ["held.csv", "held.txt"])
@pytest.mark.parametrize("row", ["{},{}", '"{}","{}"', "7;{};{}", "{}|{}"])
def test_a_table_is_excluded_whatever_its_name(name, row):
    held = [("Да, разбира се, утре.", "Yes, of course."), ("Не, не.", "No, no, no."), *PAIRS[:2]]
    write_lines(name, [row.format(*pair) for pair in held])
    data = prepare("--train", *write_corpus("a", held[:2] + PAIRS), "--exclude", name)
    assert data.manifest.dropped["excluded"] == 4


SETTINGS = Recipe.resolve(load_settings("default")).data


def corpus_of(*paths, **options):
    return Corpus(tuple(map(TextFile, paths)), **options)


@pytest.mark.parametrize(
    ("name", "header", "row", "columns"),
    [
        ("a.tsv", [], "{bg}\t{en}", None),
        ("a.tsv", ["English\tBulgarian"], "{en}\t{bg}", None),
        ("a.tsv", [], "7\t{en}\t{bg}", ("3", "2")),
        ("a.jsonl", [], '{{"en": "{en}", "bg": "{bg}"}}', None),
    ],
)
def test_a_reversed_corpus_gives_each_pair_backwards(name, header, row, columns):
    lines = header + [row.format(bg=bg, en=en) for bg, en in PAIRS[:3]]
    backwards = corpus_of(write_lines(name, lines), columns=columns).reversed(SETTINGS)
    assert backwards.language_pair(SETTINGS) == ("en", "bg")
    assert list(backwards.pairs(SETTINGS)) == [(en, bg) for bg, en in PAIRS[:3]]
    assert list(backwards.reversed(SETTINGS).pairs(SETTINGS)) == PAIRS[:3]


def test_a_reversed_corpus_keeps_its_own_languages_and_weight():
    files = write_lines("a.de", ["Danke."]), write_lines("a.en", ["Thanks."])
    backwards = corpus_of(*files, languages=("de", "en"), weight=2).reversed(SETTINGS)
    assert (backwards.language_pair(SETTINGS), backwards.weight) == (("en", "de"), 2)
    assert list(backwards.pairs(SETTINGS)) == [("Thanks.", "Danke.")]


def test_a_reversed_corpus_is_prepared_and_recorded_as_such():
    backwards = corpus_of(*write_corpus("a", PAIRS)).reversed(SETTINGS)
    changes = {"data.source": "en", "data.target": "bg", "data.noise": 0, "data.slots": False}
    changes |= {"tokenizer.kind": "word", "tokenizer.min_count": 1}
    prepare_inputs(Inputs([backwards]), Path("out"), "default", load_settings("default"), changes)
    data = Prepared(Path("out"))
    assert {*training_pairs(data), *data.valid_pairs()} == {(en, bg) for bg, en in PAIRS}
    assert list(data.manifest.inputs.train) == [backwards]


def test_the_identity_follows_the_text_and_its_use_but_not_its_place():
    def identity(corpus):
        return Inputs([corpus]).identity()

    corpus = corpus_of(*write_corpus("a", PAIRS))
    assert identity(corpus) == identity(corpus_of(*write_corpus("moved", PAIRS)))
    assert identity(corpus) != identity(corpus_of(*write_corpus("shorter", PAIRS[1:])))
    assert repr(identity(corpus)) != repr(identity(corpus.reversed(SETTINGS)))
