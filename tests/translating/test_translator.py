import os

import pytest
from helpers import (
    bgnmt,
    options,
    pairs_of,
    refusal,
    write_corpus,
    write_lines,
)

from bgnmt import Translator, UserError

SOURCES, TARGETS = map(list, zip(*pairs_of("test")[:40], strict=True))


def test_tiny_learns_the_sample(translator):
    assert translator.translate(SOURCES) == translator.translate(SOURCES, beam=1) == TARGETS


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_lower_precisions(trained, precision):
    assert Translator.load(trained, precision=precision).translate(SOURCES) == TARGETS


def test_a_paragraph_is_translated_sentence_by_sentence(translator):
    assert translator.translate([" ".join(SOURCES)]) == [" ".join(TARGETS)]


def test_a_huge_line_is_refused(trained, translator):
    write_lines("in.txt", ["Да.", "дума " * 200_000])
    assert "in.txt, line 2: longer than 1 MB" in refusal("translate", trained, "-i", "in.txt")
    with pytest.raises(UserError, match="1 MB"):
        translator.translate(["дума " * 200_000])


@pytest.mark.parametrize("search", [{"beam": 1}, {"beam": 4}, {"temperature": 1.5, "seed": 3}])
def test_a_batch_does_not_change_a_translation(translator, search):
    lines = [*SOURCES[:6], "Да", "Непознати думи, които моделът никога не е виждал", "книга книга"]
    alone = [translator.translate([line], **search)[0] for line in lines]
    assert translator.translate(lines, **search) == alone


def test_sampling_follows_its_seed(translator):
    first, again, other = (translator.translate(SOURCES, temperature=1, seed=s) for s in (1, 1, 2))
    assert first == again != other


def test_ensembles(trained, data):
    bgnmt("consolidate", trained, "--average", 2, "--out", "other")
    assert Translator.load(trained, "other").translate(SOURCES) == TARGETS
    bgnmt("train", "--data", data, "--run", "run", "--stop-after", 5)
    assert "one tokenizer" in refusal("translate", trained, "run", "-i", os.devnull)


def test_a_word_model_carries_unknown_names_over_and_never_writes_unk():
    names = [f"{a}{b}ев" for a in "БВГДЗКЛМНПРСТ" for b in ("ан", "ин", "ол", "ур", "ем", "ок")]
    pairs = [(f"Господин {name} дойде.", f"Mr X{n} came.") for n, name in enumerate(names)]
    settings = {"tokenizer.kind": "word", "train.steps": 30, "train.validate_every": 30}
    bgnmt("prepare", "--train", *write_corpus("a", pairs), "--recipe", "tiny", *options(settings))
    bgnmt("train")
    lines = ["Господин Щерев дойде.", "Господин 42 дойде.", "Господин някой дойде."]
    assert Translator.load("runs/tiny").translate(lines) == [
        "Mr Shterev came.",
        "Mr 42 came.",
        "Mr came.",
    ]


def test_one_string_is_not_taken_for_lines(translator):
    with pytest.raises(UserError, match="list of lines"):
        translator.translate("Да.")


@pytest.mark.parametrize(
    "option",
    [
        *({"temperature": value} for value in (float("nan"), 1e-40, 0, "hot")),
        *({"length_penalty": value} for value in (400, float("nan"), -1)),
        *({"seed": 10**22}, {"top_k": 0}, {"top_p": 1.5}, {"beam": 0}, {"beams": 2}),
    ],
)
def test_a_bad_option_gets_one_clear_message(translator, option):
    with pytest.raises(UserError, match=f"^{next(iter(option))} cannot be"):
        translator.translate(SOURCES[:1], **option)
