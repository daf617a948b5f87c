"""Whether a translation keeps its source's numbers, with each side's marks read by its language."""

import re
from collections import Counter

from babel import localedata
from babel.numbers import get_decimal_symbol

from bgnmt.text.languages import base_code
from bgnmt.text.numbers import NUMBER, number_value


def loses_number(source: str, translation: str, languages: tuple[str, str]) -> bool:
    """Whether a number of the source is missing, or has another value. A language may be ""."""
    written = Counter(value for values in _numbers(translation, languages[1]) for value in values)
    for values in sorted(_numbers(source, languages[0]), key=len):
        value = max(values, key=lambda value: written[value])
        if not written[value]:
            return True
        written[value] -= 1
    return False


def _numbers(text: str, language: str) -> list[list[str]]:
    code = base_code(language)
    decimal_mark = get_decimal_symbol(code) if localedata.exists(code) else ""
    return [_values(number, decimal_mark) for number in re.findall(NUMBER, " ".join(text.split()))]


def _values(number: str, decimal_mark: str) -> list[str]:
    """Return what a number may mean. Only a last mark before three digits leaves any doubt."""
    match = re.fullmatch(r"(.+)([.,])(\d{3})", number)
    if not match or match[2] in match[1]:
        return [number_value(number)]
    whole, mark, digits = match.groups()
    as_thousands = whole + digits
    as_fraction = f"{number_value(whole)}.{digits}".rstrip("0").rstrip(".")
    if not re.fullmatch(r"[1-9]\d{0,2}", whole):
        return [as_fraction]
    if decimal_mark == ".":
        return [as_fraction if mark == "." else as_thousands]
    # Those who write a decimal comma also borrow English spellings: "80,000", "1,500" and "3.141".
    if digits == "000":
        return [as_thousands]
    if mark == decimal_mark and not digits.endswith("00"):
        return [as_fraction]
    return [as_thousands, as_fraction]
