"""Items, numbers and loops in text, and the training pairs that teach slots."""

from collections import Counter
from random import Random

import pytest

from bgnmt.text.loops import has_loop
from bgnmt.text.noise import mistyped, unpunctuated, vary_pair
from bgnmt.text.numbers import find_numbers, respell_number
from bgnmt.text.slots import SLOTS, copied_items


@pytest.mark.parametrize(
    "item",
    [
        *("https://пример.бг/a_(b)?c=1", "www.example.com", "ivan.petrov@example.bg", "@иван"),
        *("%1$s", "%(name)s", "%d", "{count}", "{{ user.name }}", "$HOME", "`ls -l`", "--force"),
        *("/etc/hosts", "+359 2 123 4567", "👩‍💻", "🇧🇬", "Microsoft", "Le Monde"),
        *("COVID-19", "C++"),
    ],
)
def test_items_are_found_whole(item):
    assert copied_items(f"Вижте {item}, моля.", "bg") == [item]


def test_an_address_after_a_name_is_an_item_of_its_own():
    assert copied_items("На Google https://a.bg/x e.", "bg") == ["Google", "https://a.bg/x"]


def test_foreign_words_depend_on_the_language():
    assert copied_items("See Москва and Paris, 5% up.", "en") == ["Москва"]
    assert copied_items("コーヒーはGoogleです", "ja") == ["Google"]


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


@pytest.mark.parametrize(
    ("source", "translation", "loops"),
    [
        ("Цената е висока.", "The price price is high.", True),
        ("Има 25 души.", "There are 2500000000 people.", True),
        ("Той е добър.", "He is a good man and he is a good man too.", True),
        ("Не, не, не, не, не.", "No, no, no, no, no.", False),
        ("В ЕС и извън ЕС.", "In the European Union and outside the European Union.", False),
    ],
)
def test_loops(source, translation, loops):
    assert has_loop(source, translation) == loops


def test_varied_pairs_have_the_same_slots_on_both_sides():
    pair = (
        "Microsoft плати 3 000 евро по процедурите в Румъния.",
        "Microsoft paid EUR 3,000 under the procedures in Romania.",
    )
    rng = Random(0)
    varied = [vary_pair(*pair, rng, ("bg", "en"), noise=0) for _ in range(300)]
    shapes, used = set(), set()
    for sides in varied:
        source, target = (Counter(filter(SLOTS.__contains__, side)) for side in sides)
        assert source == target
        assert set(source.values()) <= {1}
        used |= set(source)
        shapes.add(tuple(side.translate(dict.fromkeys(map(ord, SLOTS), "_")) for side in sides))
    assert used == set(SLOTS)
    assert pair in shapes
    assert ("_ плати _ евро по _ите в _.", "_ paid EUR _ under the _s in _.") in shapes


def test_noise():
    assert unpunctuated("Да, г-н Петров: 2,5% „днес“!") == "да г-н петров 2,5% днес"
    assert mistyped("Комисията", Random(0)) != "Комисията"
