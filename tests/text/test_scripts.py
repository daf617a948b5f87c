import pytest
from helpers import bgnmt, refusal, write_lines
from preparing import PAIRS, QUICK, lines_in, prepare, prepare_clean, training_pairs

from bgnmt.text.scripts import romanize


def test_romanization():
    assert list(map(romanize, ["София", "Жечев", "ЮНЕСКО", "B2"])) == [
        "Sofia",
        "Zhechev",
        "YUNESKO",
        "B2",
    ]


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


def test_another_language_in_the_same_alphabet_is_refused():
    message = refusal("prepare", *corpus_in("fr", "en"), "--set", "data.source=de")
    assert "--set data.source=fr" in message


def test_swapped_sides_are_refused_unless_that_is_the_direction():
    prepare_clean()
    assert "look swapped" in refusal("prepare", "--train", "clean.en", "clean.bg")
    data = prepare(
        "--train", "clean.en", "clean.bg", "--set", "data.source=en", "--set", "data.target=bg"
    )
    assert {pair[::-1] for pair in training_pairs(data)} <= set(PAIRS)


def test_the_wrong_columns_or_languages_are_refused():
    clean = prepare_clean()
    write_lines("a.tsv", [f"{n:07}\t{bg}\t{n:07}\t{en}" for n, (bg, en) in enumerate(PAIRS)])
    assert "bg side of a.tsv" in refusal("prepare", "--tsv", "a.tsv")
    assert "en side of a.tsv" in refusal("prepare", "--tsv", "a.tsv", "--columns", "2,3")
    assert prepare("--tsv", "a.tsv", "--columns", "2,4").manifest.checksum == clean.checksum
    half_turned = ["--train", "clean.en", "clean.bg", "--set", "data.source=en"]
    assert "is in Cyrillic letters, not in Latin" in refusal("prepare", *half_turned)
