import json

import pytest
from helpers import bgnmt, pairs_of, shell, write_corpus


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
