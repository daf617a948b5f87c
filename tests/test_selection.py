"""What `prepare` notices in a corpus, in any language. The sentences here are model-written."""

import random
import re

import numpy as np
import pytest
from helpers import bgnmt, pairs_of, refusal, write_corpus, write_lines

from bgnmt.corpora.chunks import CHUNK_CHARACTERS, checked_batches
from bgnmt.corpora.inputs import Corpus
from bgnmt.corpora.lengths import find_slips
from bgnmt.recipe import Recipe, load_settings
from bgnmt.text.reading import TextFile

SENTENCES = {
    "en": "The teacher bought a book yesterday, because the children wanted to read something new.",
    "de": "Der Lehrer hat gestern ein Buch gekauft, weil die Kinder etwas Neues lesen wollten.",
    "fr": "Le professeur a acheté un livre hier, parce que les enfants voulaient lire autre chose.",
    "sr": "Учитељ је јуче купио књигу, јер су деца желела да прочитају нешто ново.",
    "zh": "老师昨天买了一本书，因为孩子们想读新书。",
    "ja": "子供たちが新しいものを読みたがったので、先生は昨日本を買いました。",
    "hi": "शिक्षक ने कल एक किताब खरीदी, क्योंकि बच्चे कुछ नया पढ़ना चाहते थे।",
}
QUICK = ["--set", "tokenizer.kind=word", "--set", "data.noise=0", "--set", "data.slots=false"]


def lines_in(language):
    """Return 40 different lines, from a few words to a whole sentence."""
    text = SENTENCES[language]
    return [f"{text[: round(len(text) * (1 - n / 80))]} {n}" for n in range(40)]


def corpus_in(source, target):
    return ["--train", *(write_lines(f"a.{code}", lines_in(code)) for code in (source, target))]


@pytest.mark.parametrize("language", ["zh", "sr", "ja", "hi", "de"])
def test_any_pair_is_kept_and_is_refused_when_swapped(language):
    command = ["prepare", *QUICK, "--set", f"data.source={language}"]
    assert "look swapped" in refusal(*command, *corpus_in("en", language))
    assert "kept 38 of 40" in bgnmt(*command, *corpus_in(language, "en")).stdout  # 2 held out


def test_a_swap_shows_even_if_only_one_language_can_be_identified():
    lines = write_lines("a.an", [f"qo{n} xiu {n}" for n in range(40)])
    command = ["prepare", "--set", "data.source=an", *QUICK, "--train"]
    assert "look swapped" in refusal(*command, write_lines("a.en", lines_in("en")), lines)
    bgnmt(*command, lines, "a.en")


def test_lopsided_is_judged_by_the_corpus_own_ratio():
    pairs = [*zip(lines_in("zh"), lines_in("en"), strict=True)]
    pairs += [(SENTENCES["zh"], "The teacher."), ("老师。", SENTENCES["en"])]
    command = ["prepare", "--train", *write_corpus("a", pairs), "--set", "data.source=zh", *QUICK]
    assert "2 lopsided" in bgnmt(*command).stdout


def test_another_language_in_the_same_alphabet_is_refused():
    message = refusal("prepare", *corpus_in("fr", "en"), "--set", "data.source=de")
    assert "--set data.source=fr" in message


def test_sides_that_swap_later_are_refused():
    pairs = pairs_of("train")[:4000] + [pair[::-1] for pair in pairs_of("train")[4000:]]
    message = refusal("prepare", "--train", *write_corpus("a", pairs))
    assert "after pair 4,000 look swapped" in message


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


@pytest.mark.parametrize("noise", [0, 0.3, 1])
def test_unrelated_pairs_are_no_slip(noise):
    rng = np.random.default_rng(0)
    source = rng.gamma(3, 40, 20_000)
    target = np.where(rng.random(20_000) < noise, rng.permutation(source), source)
    assert find_slips(np.stack([source, target], axis=1)) == []


@pytest.mark.parametrize(
    ("change", "notice"),
    [(lambda t: t.replace(".", " ."), "tokenised"), (lambda t: f"&quot;{t}&quot;", "&quot;")],
)
def test_text_that_was_tokenised_or_escaped_is_noticed(change, notice):
    pairs = [(bg, change(en)) for bg, en in pairs_of("dev")]
    assert notice in bgnmt("prepare", "--train", *write_corpus("a", pairs), *QUICK).stderr


def test_huge_lines_are_read_a_few_at_a_time():
    files = write_corpus("a", [("Дума " + "я" * 100_000, "Word")] * 100)
    settings = Recipe.resolve(load_settings("default")).data
    batches = list(checked_batches(Corpus(tuple(map(TextFile, files))), settings))
    assert max(map(len, batches)) == CHUNK_CHARACTERS // 100_000
