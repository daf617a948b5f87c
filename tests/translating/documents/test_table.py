import pytest
from sample_documents import TABLE, translated, with_latin

from bgnmt.text.scripts import romanize


def test_a_tables_column():
    expected = with_latin(TABLE, "Първи", "втори", "трети", "Четвърти")
    assert translated(TABLE, "table", columns=["текст"]) == expected


@pytest.mark.parametrize("cells", ["Да, така е.\nНе; не,", '"Да" и не', '"Да, така е."\nНе'])
def test_a_table_of_one_column(cells):
    text = f"text\n{cells}\n"
    found = translated(text, "table", columns=["text"])
    assert found == romanize(text).replace('"Da" i', "“Da” i")
