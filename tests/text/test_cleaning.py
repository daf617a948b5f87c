import pytest

from bgnmt.text.cleaning import normalize, sentence_key, without_speaker_note


def test_normalising():
    assert (
        normalize("\ufeff \x1b[1mМои\u0306\x1b[0m\tпре\xadвод\u2581е\xa0 тук\n")
        == "Мой превод е тук"
    )


def test_a_key_ignores_case_and_punctuation_unless_that_is_all():
    assert sentence_key("Да, така е.") == sentence_key("да така Е") != sentence_key("Не е така.")
    assert sentence_key("...") != sentence_key("?")


@pytest.mark.parametrize("note", ["(DE) ", "in writing. - ", "rapporteur. - (DE) "])
def test_a_speakers_note_goes_unless_the_source_has_one(note):
    assert without_speaker_note("Съгласен съм.", f"{note}I agree.") == "I agree."
    source = "докладчик. - (DE) Съгласен съм."
    assert without_speaker_note(source, f"{note}I agree.") == f"{note}I agree."
