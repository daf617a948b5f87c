import pytest
from helpers import REPO, pairs_of, refusal, shell, write_corpus
from sacrebleu.metrics import BLEU
from sample_systems import evaluate

from bgnmt.evaluation import systems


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
