import csv
import gzip
import io
import json
import zipfile
from pathlib import Path
from xml.sax.saxutils import escape

import openpyxl
import pyarrow.parquet
import pytest
from preparing import as_csv, read

from bgnmt.corpora.formats import read_pairs
from bgnmt.errors import UserError
from bgnmt.text.reading import TextFile

PAIRS = [
    ("Да, така е.", "Yes, it is."),
    ('Той каза "да"; после си тръгна.', 'He said "yes"; then he left.'),
    ('"Само цитат."', '"Only a quotation."'),
    ("Сол & пипер < захар", "Salt & pepper < sugar"),
    ("Не.", "No."),
]


def as_json_lines(records, **options):
    return "".join(json.dumps(record, **options) + "\n" for record in records)


def as_parquet(records):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), file, row_group_size=2)
    return file.getvalue()


def as_workbook(*sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()  # its first sheet stays empty
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def as_tmx(pairs, encoding="utf-8", codes=("BG-BG", "EN-GB"), attribute="xml:lang"):
    units = "".join(
        f'<tu><prop type="x">note</prop><tuv {attribute}="de"><seg>Nein</seg></tuv>'
        + "".join(
            f'<tuv {attribute}="{code}"><seg>{text}</seg></tuv>'
            for code, text in zip(codes[::-1], pair[::-1], strict=True)
        )
        + "</tu>\n"
        for pair in pairs
    )
    head = f'<?xml version="1.0" encoding="{encoding}"?><!DOCTYPE tmx SYSTEM "tmx14.dtd">'
    return f"{head}<tmx><header/><body>{units}</body></tmx>".encode(encoding)


def as_zip(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


BG, EN = ("".join(pair[side] + "\n" for pair in PAIRS) for side in (0, 1))
TURNED = [(n, en, bg) for n, (bg, en) in enumerate(PAIRS)]
NESTED = [{"id": n, "translation": {"en": en, "bg": bg}} for n, en, bg in TURNED]
ESCAPED = [tuple(map(escape, pair)) for pair in PAIRS]
FILES = {
    "plain.csv": as_csv(PAIRS),
    "semicolons.csv": "\ufeff" + as_csv([("№", "Английски", "Български"), *TURNED], delimiter=";"),
    "hinted.csv": "sep=;\r\n" + as_csv(PAIRS, delimiter=";"),
    "titled.CSV": as_csv([("My corpus", "2024"), (), ("id", "text_en", "text_bg"), *TURNED]),
    "pandas.csv.gz": gzip.compress(as_csv([("", "target", "source"), *TURNED]).encode()),
    "regions.csv": as_csv([("id", "en-GB", "Source (bg_BG)"), *TURNED], quoting=csv.QUOTE_ALL),
    "script.tsv": "bul\teng\n" + "".join(f"{bg}\t{en}\n" for bg, en in PAIRS),
    "unicode-text.txt": as_csv(PAIRS, dialect="excel-tab").encode("utf-16"),
    "nested.jsonl": as_json_lines(NESTED),
    "flat.json": as_json_lines([{"en": en, "bg": bg} for bg, en in PAIRS], ensure_ascii=False),
    "nested.parquet": as_parquet(NESTED),
    "flat.parquet.gz": gzip.compress(as_parquet([{"src": bg, "tgt": en} for bg, en in PAIRS])),
    "one.xlsx": as_workbook([("Title",), (), (None, "English", "Bulgarian"), *TURNED]),
    "bare.xlsx": as_workbook(PAIRS),
    "sheets.xlsx": as_workbook(
        [("Notes", "by us")], [("bg", "en"), *PAIRS[:2]], [("id", "en", "bg"), *TURNED[2:]]
    ),
    "trados.tmx": as_tmx(ESCAPED, "utf-16"),
    "old.tmx.gz": gzip.compress(as_tmx(ESCAPED, "windows-1251", ("bg", "en"), "lang")),
    "opus.zip": as_zip({"X.bg-en.en": EN, "X.bg-en.bg": BG, "README": "", "__MACOSX/._a.bg": ""}),
    "packed.zip": as_zip({"memory.tmx": as_tmx(ESCAPED)}),
}


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_the_same_pairs(name):
    assert read(name, FILES[name]) == PAIRS


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_gives_a_message_or_pairs(name):
    content = FILES[name].encode() if isinstance(FILES[name], str) else FILES[name]
    for damaged in (content[: len(content) // 2], content[10:], b"PK\x03\x04\xff" * 9):
        try:
            assert all(len(pair) == 2 for pair in read(name, damaged))
        except UserError as error:
            assert name in str(error)


def test_the_markup_inside_a_tmx_segment_is_left_out():
    marked = '<bpt i="1">&lt;b&gt;</bpt>Да<ept i="1">&lt;/b&gt;</ept>, <hi>така<ph>{1}</ph></hi> е.'
    assert read("a.tmx", as_tmx([(marked, "Yes,\nit is.")])) == PAIRS[:1]


def test_a_tmx_placeholder_parts_words_and_a_region_is_never_both_sides():
    assert read("a.tmx", as_tmx([("Два<ph>br</ph>реда.", "x")])) == [("Два реда.", "x")]
    units = as_tmx([("color", "colour"), ("a", "grey")], codes=("en-US", "en-GB"))
    units = units.replace(b'<tuv xml:lang="en-US"><seg>a</seg></tuv>', b"")
    assert read("a.tmx", units, ("en-US", "en-GB")) == [("color", "colour"), ("", "grey")]


def test_a_line_break_in_a_workbook_is_white_space():
    ((source, _),) = read("a.xlsx", as_workbook([("Два_x000D_\nреда.", "Two lines.")]))
    assert source.split() == ["Два", "реда."]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "bg,en\nДа.,Yes.\nДа, така е.,Yes.\n", "line 3: 3 columns"),
        ("a.csv", 'bg,en\nДа.,Yes.\n"Не.,No.\nДа.,Yes.\n', "line 3: this is not valid CSV"),
        ("a.sgm", '<refset setid="news">\n<seg id="1">Да.</seg>', "JSON or XML"),
        ("a.txt", as_csv(PAIRS), "in a file named .csv"),
        ("a.json", json.dumps(NESTED, indent=1), "one object on each line"),
        ("a.jsonl", '{"de": "Ja", "en": "Yes"}', "its keys are de, en"),
        ("a.jsonl", '{"bg": "Да", "en": "Yes"}\n{"bg": "Не"}', "record 2: there is no key en"),
        ("a.jsonl", '{"bg": "Да", "en": ["Yes"]}', "must each be text"),
        ("a.jsonl", '{"bg": "Да", "en": "\\ud83d"}', "must each be text"),
        ("a.tmx", as_tmx(ESCAPED, codes=("fr", "en")), "Its languages are: de, en, fr"),
        ("a.xlsx", as_workbook(PAIRS, PAIRS), "several sheets"),
        ("a.zip", as_zip({"a.bg": BG, "a.en": EN, "b.bg": BG, "b.en": EN}), "must hold one"),
        ("a.zip", as_zip({"a.bg": BG + "Още.", "a.en": EN}), "a.bg in a.zip has 6"),
    ],
    ids=lambda value: "" if len(value) > 40 else None,
)
def test_what_cannot_be_read_is_named(name, content, message):
    with pytest.raises(UserError, match=message):
        read(name, content)


@pytest.mark.parametrize("name", ["a.jsonl", "a.bg"])
def test_json_is_never_taken_for_sentences(name):
    Path(name).write_text(as_json_lines(NESTED))
    with pytest.raises(UserError, match="--corpus"):
        list(read_pairs([TextFile(Path(name))] * 2, ("bg", "en")))
