import json
import random
import re
from collections import Counter
from pathlib import Path

from helpers import (
    bgnmt,
    pairs_of,
    refusal,
    write_corpus,
    write_lines,
)
from preparing import PAIRS, QUICK, prepare, prepare_clean, training_pairs

from bgnmt.data.prepared import Prepared


def test_flawed_and_held_back_pairs_are_dropped_and_counted():
    flawed = [
        ("", "Alone."),
        PAIRS[0],
        ("Copy me", "copy me!"),
        ("Дума " * 200, "Word " * 200),
        ("Да.", "Yes, and a good deal more besides."),
        ("ЗА ПРОВЕРКА!", "Something else."),
        ("Друго нещо.", "kept, secret"),
    ]
    data = prepare(
        *["--train", *write_corpus("a", PAIRS + flawed)],
        *["--valid", *write_corpus("v", [("За проверка.", "For checking.")])],
        *["--exclude", write_lines("x", ["Nothing."]), write_lines("y", ["Kept secret."])],
        *["--dropped", "dropped.jsonl"],
    )
    reasons = ["empty", "duplicate", "untranslated", "too long", "lopsided", "excluded"]
    assert data.manifest.dropped == dict.fromkeys([*reasons, "in the validation text"], 1)
    listed = [json.loads(line) for line in Path("dropped.jsonl").read_text().splitlines()]
    assert [(line["pair"], line["target"]) for line in listed] == [
        (number, target.strip()) for number, (_, target) in enumerate(flawed, start=len(PAIRS) + 1)
    ]
    assert [line["reason"] for line in listed[:5]] == reasons[:5]
    assert training_pairs(data) == Counter(PAIRS)


def test_validation_pairs_are_held_out():
    prepare_clean()
    data = Prepared(Path("clean-out"))
    assert len(data.valid_pairs()) == 3
    assert training_pairs(data) + Counter(data.valid_pairs()) == Counter(PAIRS)


def paragraphs(count):
    """Return pairs whose lengths vary as those of real sentences do."""
    rng = random.Random(0)
    groups = [rng.sample(pairs_of("train"), rng.randint(1, 5)) for _ in range(count)]
    return [
        list(map(" ".join, side))
        for side in zip(*(zip(*g, strict=True) for g in groups), strict=True)
    ]


def test_sides_that_slip_are_refused_with_the_line():
    sources, targets = paragraphs(1500)
    slipped = [*targets[:240], *targets[241:], "The end."]
    files = write_corpus("a", list(zip(sources, slipped, strict=True)))
    as_valid = ["--train", *write_corpus("b", pairs_of("dev")), "--valid", *files]
    for arguments in (["--train", *files], as_valid):
        message = refusal("prepare", *arguments)
        assert abs(int(re.search(r"near line (\d+)", message)[1]) - 241) < 5
        assert "1 line(s) above" in message


def test_a_short_slip_is_dropped():
    sources, targets = paragraphs(4000)
    targets[1000:1150] = ["Extra.", "Lines.", *targets[1000:1148]]
    files = write_corpus("a", list(zip(sources, targets, strict=True)))
    result = bgnmt("prepare", "--train", *files, *QUICK)
    assert "2 line(s) below" in result.stderr
    assert abs(int(re.search(r"(\d+) slipped", result.stdout)[1]) - 150) < 10
