import json
import math
from pathlib import Path

import pytest
from helpers import REPO, bgnmt, pairs_of, refusal, shell, write_corpus, write_lines
from nltk.translate.bleu_score import corpus_bleu
from sacrebleu.metrics import BLEU, CHRF, TER

from bgnmt import UserError
from bgnmt.evaluation import systems
from bgnmt.evaluation.metrics import Likelihood
from bgnmt.evaluation.quantities import loses_number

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


@pytest.mark.parametrize(
    ("ending", "notice"), [(" .", "is tokenised"), ("&quot;", "holds escapes")]
)
def test_tokenised_or_escaped_text_gets_a_line(ending, notice):
    write_lines("odd", [line[:-1] + ending for line in TARGETS])
    for command in (["evaluate", "--hypotheses", "odd"], ["compare", "good", "odd"]):
        assert bgnmt(*command, "--reference", "ref").stderr.count(f"text of odd {notice}") == 1
    assert bgnmt("evaluate", "--hypotheses", "good", "--reference", "ref").stderr == ""


def test_a_corpus_file_is_a_test_set(trained):
    pairs = pairs_of("test")[:80]
    source, reference = write_corpus("test", pairs)
    write_lines("test.jsonl", [json.dumps({"translation": {"en": e, "bg": b}}) for b, e in pairs])
    write_lines("test.tsv", [f"{n}\t{e}\t{b}" for n, (b, e) in enumerate(pairs)])
    corpora = [["--corpus", "test.jsonl"], ["--corpus", "test.tsv", "--columns", "3,2"]]
    for system, corpus in [([trained], corpora[0]), (["--hypotheses", "poor"], corpora[1])]:
        plain = evaluate(*system, "--source", source, "--reference", reference)
        assert evaluate(*system, *corpus) == plain
    scores = bgnmt("score", trained, "--source", source, "--target", reference).stdout
    assert bgnmt("score", trained, *corpora[1]).stdout == scores
    assert "holds both" in refusal("evaluate", "--hypotheses", "good", "--reference", "test.jsonl")
    write_lines("short", TARGETS[1:])
    assert "test.jsonl has 80, short has 79" in refusal(
        "evaluate", "--hypotheses", "short", *corpora[0]
    )


def test_faults_are_counted_for_any_system():
    rows = [
        ("Струва 3 254,5 евро.", "It costs 3,254.5 euros.", "It costs 3,254.5 euros."),
        ("Струва 25 евро.", "It costs 250 euros.", "It costs 25 euros."),
        ("Срещу Microsoft сме.", "We oppose Macedonia.", "We oppose Microsoft."),
        ("Пишете на a@b.bg днес.", "Write to a@b.bg today.", "Write to a@b.bg today."),
        ("Той е в града.", "He is in the in the in the town.", "He is in the town."),
        ("Моля, моля, моля.", "Please, please, please.", "Please, please, please."),
        ("Да. Това е дълъг отговор.", "Yes.", "Yes. This is a long answer."),
    ]
    source, found, wanted = (
        write_lines(f"{n}", column) for n, column in enumerate(zip(*rows, strict=True))
    )
    arguments = ["--source", source, "--hypotheses", found, "--reference", wanted]
    assert evaluate(*arguments, "--report", "report.html")["faults"] == {
        "lost_numbers": {"lines": [2], "of": 2},
        "lost_items": {"lines": [3], "of": 2},
        "loops": {"lines": [5], "of": 7},
        "length_outliers": {"lines": [7], "of": 7},
    }
    assert "number: 1 of 2 lines" in bgnmt("evaluate", *arguments).stdout
    assert "250 euros" in Path("report.html").read_text().partition("<h2>Lost or changed")[2]


@pytest.mark.parametrize(
    ("bulgarian", "same", "other"),
    [
        ("1,250 кг", ["1.250", "1.25"], ["1250", "1,250"]),
        ("3,141", ["3.141"], ["3,141"]),
        ("1\xa0250", ["1,250", "1250", "1 250"], ["1.250"]),
        ("1 234,567", ["1,234.567"], ["1,234,567"]),
        ("1.250", ["1,250", "1.250"], ["125"]),
        ("80,000", ["80,000"], ["80.000", "80"]),
        ("1.000.000 в 11,20", ["11:20, 1,000,000"], ["1,000,000"]),
        ("5 и 5", ["5 and 5"], ["5"]),
    ],
)
def test_numbers_are_read_by_their_language(bulgarian, same, other):
    for english in same + other:
        assert loses_number(bulgarian, english, ("bg", "en")) == (english in other)
    assert not any(loses_number(english, bulgarian, ("en", "bg")) for english in same)


def test_a_number_that_is_a_thousand_times_off_is_lost():
    found = systems.evaluate(
        hypotheses=["1250 kg", "1.25 kg"], source=["1,250 кг"] * 2, references=[["1.25 kg"] * 2]
    )
    assert found.results["faults"]["lost_numbers"] == {"lines": [1], "of": 2}


def test_a_model_is_scored_on_a_changed_source(translator):
    sources, references = map(list, zip(*pairs_of("test")[:20], strict=True))
    changes = ["capitals", "typos"]
    evaluation = systems.evaluate(
        translator, source=sources, references=[references], changes=changes, beam=1
    )
    capitals, typos = (evaluation.results["changes"][name] for name in changes)
    shouted = translator.translate([source.upper() for source in sources], beam=1)
    expected = BLEU(lowercase=True).corpus_score(shouted, [references]).score
    assert capitals["bleu"] == pytest.approx(expected)
    assert typos["bleu"] < typos["unchanged_bleu"] == evaluation.results["bleu"]
    assert f"Source typos: BLEU {typos['bleu']:.2f}" in str(evaluation)


def test_lists_of_different_lengths_are_refused():
    with pytest.raises(UserError, match="the hypotheses has 79, the reference has 80"):
        systems.evaluate(hypotheses=TARGETS[1:], references=[TARGETS])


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


def test_the_perplexity_is_that_of_the_chosen_precision(trained):
    source, reference = write_corpus("test", pairs_of("test")[:10])
    arguments = [trained, "--source", source, "--reference", reference, "--precision"]
    fp32, int8 = (evaluate(*arguments, name)["perplexity"] for name in ("fp32", "int8"))
    assert int8 != fp32 and int8 == pytest.approx(fp32, rel=0.05)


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
