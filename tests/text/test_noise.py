from collections import Counter
from random import Random

from bgnmt.text.noise import mistyped, unpunctuated, vary_pair
from bgnmt.text.slots import SLOTS


def test_varied_pairs_have_the_same_slots_on_both_sides():
    pair = (
        "Microsoft плати 3 000 евро по процедурите в Румъния.",
        "Microsoft paid EUR 3,000 under the procedures in Romania.",
    )
    rng = Random(0)
    varied = [vary_pair(*pair, rng, ("bg", "en"), slots=True, noise=0) for _ in range(300)]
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
