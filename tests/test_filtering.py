import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import bgnmt, pairs_of, refusal, write_corpus, write_lines

from bgnmt.filtering import noise_threshold

GERMAN = "Der müde Lehrer hat gestern eine neue Uhr gekauft."


def spoiled():
    """Return pairs that the model has not seen, each with its kind of noise."""
    pairs, kinds = pairs_of("test"), ["misaligned", "half-cut", "German", "copied", *["clean"] * 6]
    for (bg, en), (_, other) in zip(pairs, pairs_of("dev") * 2, strict=False):
        kinds.append(kind := kinds.pop(0))
        half = " ".join(en.split()[: len(en.split()) // 2])
        spoilt = {"misaligned": other, "half-cut": half, "German": GERMAN, "copied": bg}
        yield kind, (bg, spoilt.get(kind, en))


def records(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def test_each_kind_of_noise_goes_and_the_clean_pairs_stay(trained):
    kinds, pairs = zip(*spoiled(), strict=True)
    corpus = ["--train", *write_corpus("a", pairs)]
    bgnmt("filter", trained, *corpus, "-o", "b.bg", "b.en", "--dropped", "dropped.jsonl")
    reasons = {record["pair"] - 1: record["reason"] for record in records("dropped.jsonl")}
    kept = [pair for number, pair in enumerate(pairs) if number not in reasons]
    assert Path("b.bg").read_text().splitlines() == [bg for bg, _ in kept]
    assert Path("b.en").read_text().splitlines() == [en for _, en in kept]
    found = Counter((kinds[number], reason) for number, reason in reasons.items())
    removed = Counter(kinds[number] for number in reasons)
    # Unrelated sentences of this small grammar share many words, so a few clean pairs score low.
    assert removed.pop("clean", 0) <= 0.07 * 180
    assert len(removed) == 4 and min(removed.values()) >= 0.9 * 30
    assert found["German", "wrong language"] > 20 and found["misaligned", "unrelated"] > 20
    assert not list(Path().glob(".*"))


def test_a_model_judges_the_other_direction_and_long_pairs_too(trained):
    pairs = pairs_of("test")[:100]
    long = tuple(" ".join(side) for side in zip(*pairs[:20], strict=True))
    write_lines("a.tsv", [f"{en}\t{bg}" for bg, en in [long, *pairs]])
    command = ["filter", trained, "--corpus", "a.tsv", "--languages", "a.tsv", "en", "bg"]
    bgnmt(*command, "-o", "all.jsonl", "--dropped", "dropped.jsonl")
    assert len(records("all.jsonl")) >= 97
    assert "too long" not in Path("dropped.jsonl").read_text()
    assert "ranked low" in bgnmt(*command, "-o", "best.jsonl", "--keep", 0.4).stderr
    best = [(record["bg"], record["en"]) for record in records("best.jsonl")]
    assert len(best) == 40 and set(best) <= {long, *pairs}


def test_mistakes_are_refused_and_nothing_is_written(trained):
    command = ["filter", trained, "--train", *write_corpus("a", pairs_of("test")[:9]), "-o"]
    assert "at least 50" in refusal(*command, "b.jsonl")
    assert "also an input" in refusal(*command, "b.bg", "a.en")
    assert "named .jsonl" in refusal(*command, "b.csv")
    assert "of its own" in refusal(*command, "b.jsonl", "--dropped", "b.jsonl")
    assert "between de and en" in refusal(*command, "b.jsonl", "--languages", "a.bg", "de", "en")
    assert sorted(path.name for path in Path().iterdir()) == ["a.bg", "a.en"]


@pytest.mark.parametrize(("share", "most_lost"), [(0, 0.001), (0.3, 0.05)])
def test_the_threshold_follows_the_amount_of_noise(share, most_lost):
    rng = np.random.default_rng(0)
    good, bad = rng.normal(4, 1, 5000), rng.normal(0, 1, int(5000 * share))
    threshold = noise_threshold(np.concatenate([good, bad]), rng.normal(0, 1, 1000))
    assert (good <= threshold).mean() <= most_lost
    assert (bad > threshold).sum() <= 0.05 * len(bad)
