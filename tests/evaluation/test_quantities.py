import pytest

from bgnmt.evaluation.quantities import loses_number


@pytest.mark.parametrize(
    ("bulgarian", "same", "other"),
    [
        ("1,250 кг", ["1.250", "1.25"], ["1250", "1,250"]),
        ("3,141", ["3.141"], ["3,141"]),
        ("1\xa0250", ["1,250", "1250", "1 250"], ["1.250"]),
        ("1 234,567", ["1,234.567"], ["1,234,567"]),
        ("1.250", ["1,250", "1.250"], ["125"]),
        ("80,000", ["80,000"], ["80.000", "80"]),
        ("1.000.000 в 11,20", ["11:20, 1,000,000"], ["1,000,000"]),
        ("5 и 5", ["5 and 5"], ["5"]),
    ],
)
def test_numbers_are_read_by_their_language(bulgarian, same, other):
    for english in same + other:
        assert loses_number(bulgarian, english, ("bg", "en")) == (english in other)
    assert not any(loses_number(english, bulgarian, ("en", "bg")) for english in same)
