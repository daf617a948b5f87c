import pytest

from bgnmt.text.numbers import find_numbers, respell_number


@pytest.mark.parametrize(
    ("bulgarian", "english"),
    [("3 254 257", "3,254,257"), ("2,5", "2.5"), ("1 234,56", "1,234.56"), ("2024", "2024")],
)
def test_numbers_are_respelled_and_keep_their_value(bulgarian, english):
    assert respell_number(bulgarian, "bg", "en") == english
    assert respell_number(english, "en-GB", "bg") == bulgarian
    assert find_numbers(bulgarian) == find_numbers(english) != find_numbers(english + "1")


@pytest.mark.parametrize("number", ["15.03.2024", "11:20", "1.2.3"])
def test_dates_times_and_versions_stay(number):
    assert respell_number(number, "bg", "en") == number
