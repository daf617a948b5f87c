from bgnmt.text.english import english_article, english_ordinal_ending, english_plural


def test_plurals():
    nouns = ["book", "city", "day", "box", "branch", "bus", "rules"]
    plurals = ["books", "cities", "days", "boxes", "branches", "buses", "rules"]
    assert list(map(english_plural, nouns)) == plurals


def test_the_article_follows_the_sound():
    assert {english_article(word) for word in ("Apple", "hour", "umbrella")} == {"an"}
    assert {english_article(word) for word in ("book", "union", "European", "one")} == {"a"}


def test_ordinal_endings():
    numbers = ["1", "2", "3", "4", "11", "21", "112"]
    assert list(map(english_ordinal_ending, numbers)) == ["st", "nd", "rd", "th", "th", "st", "th"]
