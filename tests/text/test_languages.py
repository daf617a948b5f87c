from preparing import SENTENCES

from bgnmt.text.languages import base_code, identify, is_language, names_of


def test_codes_and_names():
    assert list(map(base_code, ["EN-GB", "eng", "bul", "sr_Latn"])) == ["en", "en", "bg", "sr"]
    assert names_of("de", "bg") == {"german", "deutsch", "немски"}


def test_a_language_is_named_only_for_enough_text():
    assert identify(SENTENCES["de"]) is None
    assert identify(SENTENCES["de"], min_bytes=30) == "de"


def test_a_guess_agrees_with_close_relatives_and_says_nothing_of_unknown_languages():
    assert is_language("hr", "sr-Latn") is True
    assert is_language("de", "en") is False
    assert is_language(None, "en") is None
    assert is_language("en", "qqq") is None
