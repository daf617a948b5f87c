import json
import math
from pathlib import Path

import pytest
from helpers import bgnmt, shell, write_lines
from nltk.translate.bleu_score import corpus_bleu
from sacrebleu.metrics import BLEU, CHRF, TER
from sample_systems import TARGETS, evaluate

from bgnmt.evaluation.metrics import Likelihood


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


def test_ter_and_chrf_plus_plus_are_sacrebleus():
    poor, references = Path("poor").read_text().splitlines(), [TARGETS]
    write_lines("ref", TARGETS)
    expected = {
        "ter": TER().corpus_score(poor, references).score,
        "chrf++": CHRF(word_order=2).corpus_score(poor, references).score,
    }
    alone = evaluate("--hypotheses", "poor", "--reference", "ref", "--ter")
    out = bgnmt("compare", "good", "poor", "--reference", "ref", "--ter", "--json").stdout
    for results in (alone, json.loads(out)["systems"][1]):
        assert {name: results[name] for name in expected} == pytest.approx(expected)
    assert "nw:2" in alone["chrf++_signature"] and "tercom" in alone["ter_signature"]


@pytest.mark.parametrize("language", [[], ["--to", "zh"]])
def test_chinese_gets_its_own_tokenizer(language):
    wanted, found = (
        ["老师昨天买了一本书。", "医生丢了钥匙。"],
        ["老师今天买了一本书。", "医生丢了书。"],
    )
    write_lines("ref", wanted), write_lines("found", found)
    arguments = ["--reference", "ref", *language]
    results = evaluate("--hypotheses", "found", *arguments, "--report", "report.html")
    assert results["bleu"] == pytest.approx(BLEU(tokenize="zh").corpus_score(found, [wanted]).score)
    assert results["bleu"] > 40 and "tok:zh" in results["signature"]
    assert "tok:zh" in bgnmt("compare", "found", "ref", *arguments).stdout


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


@pytest.mark.parametrize("first", [TARGETS[0], "zzz", ""])
def test_a_system_that_is_almost_all_wrong_gets_an_interval(first):
    write_lines("wrong", [first] + ["qq"] * 79)
    assert evaluate("--hypotheses", "wrong", "--reference", "ref", "--confidence")["bleu"] < 1
    out = bgnmt("compare", "wrong", "good", "--reference", "ref", "--json").stdout
    assert json.loads(out)["systems"][1]["bleu_p_value"] < 0.05
