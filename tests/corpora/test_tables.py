import csv
from pathlib import Path

import pytest
from helpers import (
    refusal,
    write_lines,
)
from hypothesis import given
from hypothesis import strategies as st
from preparing import (
    PAIRS,
    as_csv,
    prepare,
    prepare_clean,
    read,
)

CELLS = st.text('ab Жж,;"\n', min_size=1, max_size=12).map(lambda text: f"ж{text}")


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1), st.sampled_from(",;\t"))
def test_whatever_a_spreadsheet_writes_is_read_back(tmp_path_factory, pairs, delimiter):
    content = as_csv([("bg", "en"), *pairs], delimiter=delimiter)
    flat = [(bg.replace("\n", " "), en.replace("\n", " ")) for bg, en in pairs]
    assert read(tmp_path_factory.getbasetemp() / "a.csv", content) == flat


def test_a_first_row_is_a_header_only_if_it_names_these_languages():
    assert read("a.tsv", "Ja\tSi\nNein\tNo\n", ("de", "es")) == [("Ja", "Si"), ("Nein", "No")]
    assert read("a.tsv", "Español\tDeutsch\nNo\tNein\n", ("de", "es")) == [("Nein", "No")]
    assert read("a.tsv", "pt-PT\tpt-BR\ten\na\tb\tc\n", ("pt-BR", "en")) == [("b", "c")]


def test_columns_outrank_headers():
    assert read("a.csv", "bg,en,new\nа,b,c\n", columns=("1", "3")) == [("а", "c")]
    assert read("a.csv", "bg,en,new\nа,b,c\n", columns=("BG", "new")) == [("а", "c")]
    assert read("a.jsonl", '{"x": {"q": "а", "a": 5}}', columns=("x.q", "a")) == [("а", "5")]


def test_codes_on_every_row_are_no_header():
    rows = "bg\ten\tДа.\tYes.\nbg\ten\tНе.\tNo.\n"
    assert read("a.tsv", rows, columns=("3", "4")) == [("Да.", "Yes."), ("Не.", "No.")]


def test_a_quotation_is_told_from_a_spreadsheets_quotes():
    quoted = '"Да, така е."\t"Yes, it is."\n'
    assert read("excel.tsv", quoted + "Не.\tNo.\n")[0] == ("Да, така е.", "Yes, it is.")
    assert read("script.tsv", quoted + "Не, не.\tNo, no.\n")[0][1] == '"Yes, it is."'
    assert read("broken.tsv", 'Да.\tYes.\nДва реда.\t"Two\nlines."\n')[1][1] == "Two lines."


@pytest.mark.parametrize(
    ("header", "row", "columns"),
    [
        ("", "{0}\t{1}", "1,2"),
        ("bg\ten\n", "{0}\t{1}", "1,2"),
        ("\ufeffEnglish\tBulgarian\tCredit\r\n", "{1}\t{0}\tCC-BY #1\r", "2,1"),
        ("id\tours\ttheirs\n", "7\t{0}\t{1}", "ours,theirs"),
        ("My corpus\n\nbg\ten\n", "{0}\t{1}\t\t", "1,2"),
    ],
)
def test_tab_separated_corpora(header, row, columns):
    clean = prepare_clean()
    Path("a.tsv").write_bytes((header + "".join(row.format(*p) + "\n" for p in PAIRS)).encode())
    assert prepare("--tsv", "a.tsv", "--columns", columns).manifest.checksum == clean.checksum


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_spreadsheets_quotes_are_undone(quoting):
    clean = prepare_clean()
    with Path("a.tsv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, "excel-tab", quoting=quoting).writerows(PAIRS)
    assert prepare("--tsv", "a.tsv").manifest.checksum == clean.checksum


@pytest.mark.parametrize("line", ["Без превод", "Едно\tдве\tOne two"])
def test_a_broken_table_row_is_named(line):
    write_lines("a.tsv", ["Да.\tYes.", "Не.\tNo.", line])
    assert "a.tsv, line 3" in refusal("prepare", "--tsv", "a.tsv")
