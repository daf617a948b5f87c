import polib
import pytest
from sample_documents import PO, StandIn, check_with_msgfmt, translated, with_latin

from bgnmt.translating.documents import translate_document


def test_a_catalogue_is_filled_in():
    text = translated(PO, "po")
    check_with_msgfmt(text)
    catalogue = polib.pofile(text)
    assert [entry.msgstr_plural or entry.msgstr for entry in catalogue] == [
        'Otvori "%s" ot %d%%\n',
        {0: "Edin fayl v {where}", 1: "Mnogo faylove v {where}"},
        "_Izhod",
        "Done",
    ]
    assert catalogue.metadata["Language"] == "en"
    assert [e.msgid for e in catalogue] == [e.msgid for e in polib.pofile(PO)]


def test_a_catalogue_in_the_source_language_has_its_messages_translated():
    text = 'msgid ""\nmsgstr "Language: bg_BG\\n"\n\nmsgid "open <file>"\nmsgstr "отвори <файл>"\n'
    assert translated(text, "po") == with_latin(text, "отвори <файл>").replace("bg_BG", "en")


@pytest.mark.parametrize(
    ("source", "message", "expected"),
    [
        ("bg", "Из_ход", "_Изход"),
        ("bg", "По&ле user_name", "&Поле user_name"),
        ("bg", "Невалидно поле user_name", None),
        ("bg", "Отвори my_file.txt или моят_файл.txt", None),
        ("bg", "Отдел R&D", None),
        ("bg", "Виж https://a.org/?a=1&b=2", None),
        ("bg", "Виж https://a.org/а_б", None),
        ("en", "E&xit", "&Exit"),
        ("en", "Save _as my_file.txt", "_Save as my_file.txt"),
        ("en", "Invalid user_name", None),
        ("en", "Our R&D", None),
        ("en", "See https://a.org/?a=1&b=2", None),
    ],
)
def test_only_a_menus_key_is_taken_for_an_accelerator(source, message, expected):
    model = StandIn(lambda parts: [*parts, "!"], (source, "de"))
    text = translate_document(model, f'msgid "{message}"\nmsgstr ""\n', "po").text
    assert polib.pofile(text)[0].msgstr == (expected or message) + "!"


def test_arguments_that_change_places_are_numbered():
    model = StandIn(lambda parts: parts[::-1])
    text = translate_document(model, '#, c-format\nmsgid "%s на %s"\nmsgstr ""\n', "po").text
    assert text.endswith('msgstr "%2$s на %1$s"\n')
