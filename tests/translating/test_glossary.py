from pathlib import Path

import pytest

from bgnmt import UserError
from bgnmt.translating.glossary import Glossary

TERMS = {
    "данък": "levy",
    "данъчна основа": "tax base",
    "основа": "basis",
    "работно място": "post",
    "център": "hub",
    "Съвет": "Council",
    "банка": "bank",
    "Дънов": "",
}


def found(text, terms=TERMS, languages=("bg", "en")):
    glossary = Glossary.of(terms, languages)
    return [(text[t.start : t.end], t.translation, t.ending) for t in glossary.find(text)]


@pytest.mark.parametrize(
    ("form", "translation", "ending"),
    [
        ("данък", "levy", ""),
        ("Данъкът", "levy", "та"),
        ("данъци", "levy", "и"),
        ("данъците", "levy", "ите"),
        ("данъчната основа", "tax base", "та"),
        ("работните места", "post", "ите"),
        ("центровете", "hub", "ите"),
        ("Дънов", "Дънов", ""),
    ],
)
def test_inflected_forms_are_found(form, translation, ending):
    assert found(f"За {form}, моля.") == [(form, translation, ending)]


def test_other_words_are_left_alone():
    assert found("На банкета дадох съвет основателно.") == []


def test_other_languages():
    assert found("Two policies.", {"policy": "курс"}, ("en", "bg")) == [("policies", "курс", "s")]
    assert found("老师买了书", {"老师": "tutor"}, ("zh", "en")) == [("老师", "tutor", "")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("terms.tsv", "данък\tlevy\nДънов\t\n".encode()),
        ("terms.tsv", "Дънов\nданък\tlevy\n".encode()),
        ("terms.csv", "English;Bulgarian\r\nlevy;данък\r\n;Дънов\r\n".encode("utf-8-sig")),
        ("terms.txt", "данък\tlevy\r\nДънов\t\r\n".encode("utf-16")),
    ],
)
def test_files_as_people_save_them(name, content):
    Path(name).write_bytes(content)
    assert [term[1] for term in found("данък за Дънов", name)] == ["levy", "Дънов"]


def test_mistakes_are_named():
    Path("terms.tsv").write_text("данък\tlevy\nданък\ttax\n")
    with pytest.raises(UserError, match='both as "levy" and as "tax"'):
        found("", "terms.tsv")
    Path("swapped.tsv").write_text("levy\tданък\ntax\tналог\n")
    with pytest.raises(UserError, match="swapped"):
        found("", "swapped.tsv")
    Path("commas.txt").write_text("данък,levy\nбанка,bank\n")
    with pytest.raises(UserError, match="tab"):
        found("", "commas.txt")


def test_a_noun_takes_no_endings_of_an_adjective():
    terms = {"съд": "court", "право": "law", "фотограф": "photographer", "местен": "local"}
    assert found("Този съдия прави местната фотография.", terms) == [("местната", "local", "та")]
