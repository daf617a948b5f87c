"""Numbers in text: finding them, comparing their values, and spelling them for another language."""

import re

from bgnmt.text.languages import base_code

# "3 254 257,5", or digits joined by marks, as in "2,5", "15.03.2024" and "11:20".
NUMBER = r"[1-9]\d{0,2}(?:\ \d{3})+(?!\d)(?:[.,]\d+)?|\d+(?:[.,:]\d+)*"
_NUMBER = re.compile(NUMBER)
_THOUSANDS_MARK = re.compile(r"[ .,](?=\d{3}(?!\d))")

# These write 1,234.5. Other languages write 1 234,5 or 1.234,5.
_DECIMAL_POINT_LANGUAGE = re.compile("ar|bn|en|ga|he|hi|ja|ko|ms|mt|sw|ta|te|th|tl|ur|zh")
_WITH_DECIMAL_POINT = re.compile(r"([1-9]\d{0,2}(?:[ ,]\d{3})+|\d+)(?:\.(\d+))?")
_WITH_DECIMAL_COMMA = re.compile(r"([1-9]\d{0,2}(?:(?: \d{3})+|(?:\.\d{3}){1,2})|\d+)(?:,(\d+))?")
_ROUND_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d00")  # nobody writes a fraction as "80,000"


def number_value(number: str) -> str:
    """Return a form that the spellings of one number share: "1234.5" for "1 234,5"."""
    return re.sub("[,:]", ".", _THOUSANDS_MARK.sub("", number))


def find_numbers(text: str) -> list[str]:
    """Return the value of each number that is written in digits."""
    return [number_value(number) for number in _NUMBER.findall(" ".join(text.split()))]


def respell_number(number: str, source_language: str, target_language: str) -> str:
    """Write a quantity with the target's marks. Dates, times and versions stay as they are."""
    from_point = bool(_DECIMAL_POINT_LANGUAGE.fullmatch(base_code(source_language)))
    to_point = bool(_DECIMAL_POINT_LANGUAGE.fullmatch(base_code(target_language)))
    match = (_WITH_DECIMAL_POINT if from_point else _WITH_DECIMAL_COMMA).fullmatch(number)
    if not match or from_point == to_point or (to_point and _ROUND_THOUSANDS.fullmatch(number)):
        return number
    thousands_mark, decimal_mark = (",", ".") if to_point else (" ", ",")
    whole, fraction = _THOUSANDS_MARK.sub(thousands_mark, match[1]), match[2]
    return whole + decimal_mark + fraction if fraction else whole
