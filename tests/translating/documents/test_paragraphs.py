from sample_documents import translated

from bgnmt.text.scripts import romanize
from bgnmt.translating.documents.paragraphs import looks_wrapped


def test_paragraphs_are_joined_and_lists_are_not():
    wrapped = "  Това е един дълъг абзац, който е пренесен\nна следващия ред, а после и\nна трети."
    text = f"Заглавие\n========\n\n{wrapped}\n\n- едно\n- две\n"
    assert translated(text, "paragraphs") == romanize(
        text.replace(wrapped, wrapped.replace("\n", " "))
    )


def test_wrapped_text_is_told_from_sentences():
    line = "думите на това изречение стигат чак до края на реда, а после"
    assert looks_wrapped([line, line, line, "свършват."])
    assert not looks_wrapped([line.capitalize() + "."] * 4)
