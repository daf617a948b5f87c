import json
import math
from pathlib import Path

import pytest
from helpers import REPO, bgnmt, pairs_of, refusal, shell, write_corpus, write_lines
from nltk.translate.bleu_score import corpus_bleu

from bgnmt.evaluation.metrics import Likelihood

TARGETS = [target for _, target in pairs_of("test")[:80]]


@pytest.fixture(autouse=True)
def files(in_scratch_folder):
    write_lines("ref", [line.replace(" the ", "\xa0the ") + " " for line in TARGETS])
    write_lines("ref2", [line.replace("the", "that") for line in TARGETS])
    write_lines("good", [line.replace("the", "a") for line in TARGETS])
    write_lines("poor", ["", *(line.replace("e ", "a ") for line in TARGETS[1:])])


def evaluate(*arguments):
    return json.loads(bgnmt("evaluate", *arguments, "--json").stdout)


@pytest.mark.parametrize("references", [["ref"], ["ref", "ref2"]])
def test_scores_equal_the_sacrebleu_commands(references):
    ours = evaluate(
        "--hypotheses", "poor", "--confidence", *(f"--reference={r}" for r in references)
    )
    out, _ = shell(
        "sacrebleu", *references, "-i", "poor", "-m", "bleu", "chrf", "-w", 4, "--confidence"
    )
    bleu, chrf = json.loads(out)
    assert (round(ours["bleu"], 4), round(ours["chrf"], 4)) == (bleu["score"], chrf["score"])
    assert ours["signature"] == bleu["signature"]
    assert ours["bleu_confidence"] == pytest.approx(float(bleu["confidence_var"]), abs=1e-3)


def test_windows_files_score_as_clean_ones():
    Path("windows").write_bytes(
        Path("good").read_text().replace("\n", "\r\n").encode("utf-8-sig") + b"\r\n"
    )
    assert evaluate("--hypotheses", "windows", "--reference", "ref") == evaluate(
        "--hypotheses", "good", "--reference", "ref"
    )


def test_files_of_different_lengths_are_refused():
    write_lines("short", TARGETS[:-1])
    assert "short has 79, ref has 80" in refusal(
        "evaluate", "--hypotheses", "short", "--reference", "ref"
    )


def test_a_model_is_scored_and_seen_sentences_are_counted(trained):
    seen = [(source.upper().rstrip(".?"), target) for source, target in pairs_of("train")[:3]]
    source, reference = write_corpus("test", pairs_of("test") + seen)
    results = evaluate(trained, "--source", source, "--reference", reference, "-o", "out")
    assert results["bleu"] > 90 and results["synthetic"]
    assert results["seen_in_training"] == 3
    assert 1 < results["perplexity"] < 1.5
    out, _ = shell(
        "python", REPO / "tools/evaluate_bleu.py", "--hypotheses", "out", "--reference", reference
    )
    assert f"BLEU {results['bleu']:.2f}  {results['signature']}" in out
    assert "look swapped" in refusal(
        "evaluate", trained, "--source", reference, "--reference", source
    )
    assert "bg side of the test set is in Latin" in refusal(
        "evaluate", trained, "--source", reference, "--reference", reference
    )


def test_perplexities_and_bits():
    scores = [(-2 * math.log(4), 2, -3 * math.log(32), 3), None]
    assert Likelihood.of(scores, ["abc", "too long"]).measures() == pytest.approx(
        {"perplexity": 4, "bits_per_character": 1, "sequence_perplexity": 2 ** (19 / 5)}
    )
    assert "sequence_perplexity" not in Likelihood.of([(-1.0, 2, None, 3)], ["abc"]).measures()


def test_nltks_bleu_is_a_labelled_option():
    def words(name):
        return [[*line[:-1].split(), line[-1]] for line in Path(name).read_text().splitlines()]

    expected = 100 * corpus_bleu([[line] for line in words("ref2")], words("good"))
    out = bgnmt("evaluate", "--hypotheses", "good", "--reference", "ref2", "--nltk").stdout
    assert f"NLTK BLEU {expected:.2f}" in out


def test_comparing_systems(trained):
    source, _ = write_corpus("test", pairs_of("test")[:80])
    command = ["compare", "poor", "good", trained, "poor", "--source", source, "--reference", "ref"]
    baseline, good, model, same = json.loads(bgnmt(*command, "--json").stdout)["systems"]
    out, _ = shell("sacrebleu", "ref", "-i", "poor", "good", "--paired-bs")
    theirs = json.loads(out)[1]["BLEU"]
    assert (good["bleu"], good["bleu_p_value"]) == pytest.approx(
        (theirs["score"], theirs["p_value"])
    )
    assert model["bleu"] > good["bleu"] > baseline["bleu"]
    assert (baseline["bleu_p_value"], same["bleu_p_value"]) == (None, 1)
    assert "baseline" in bgnmt(*command).stdout


def test_the_report_is_self_contained_and_keeps_text_as_text():
    write_lines("<b>", ["<script>alert(1)</script> {{ 7 * 7 }}", *TARGETS[1:]])
    bgnmt("evaluate", "--hypotheses", "<b>", "--reference", "ref", "--report", "report.html")
    page = Path("report.html").read_text()
    assert "&lt;script&gt;alert(1)&lt;/script&gt; {{ 7 * 7 }}" in page
    assert "By sentence length" in page and "Worst sentences" in page
    assert not any(text in page for text in ("<script", "<b>", "http", "src="))


@pytest.mark.parametrize("first", [TARGETS[0], "zzz", ""])
def test_a_system_that_is_almost_all_wrong_gets_an_interval(first):
    write_lines("wrong", [first] + ["qq"] * 79)
    assert evaluate("--hypotheses", "wrong", "--reference", "ref", "--confidence")["bleu"] < 1
    out = bgnmt("compare", "wrong", "good", "--reference", "ref", "--json").stdout
    assert json.loads(out)["systems"][1]["bleu_p_value"] < 0.05
