"""Whether one system really beats another: sacreBLEU's paired bootstrap."""

from collections.abc import Sequence
from typing import Any

from sacrebleu.metrics import CHRF
from sacrebleu.significance import PairedTest

from bgnmt.evaluation.metrics import RESAMPLES, Bleu, Lines, check_lengths


def compare_systems(
    systems: Sequence[tuple[str, Lines]], references: Sequence[Lines]
) -> dict[str, Any]:
    """Test each system against the first. Each gets its scores, intervals and p-values."""
    for _, hypotheses in systems:
        check_lengths(hypotheses, references)
    metrics = {
        "BLEU": Bleu(force=True, references=references),
        "chrF2": CHRF(references=references),
    }
    signatures, scores = PairedTest(list(systems), metrics, None, "bs", RESAMPLES)()
    rows = []
    for number, (name, hypotheses) in enumerate(systems):
        row: dict[str, Any] = {"name": name}
        for metric, key in [("BLEU", "bleu"), ("chrF2", "chrf")]:
            result: Any = scores[metric][number]
            # For identical systems, sacreBLEU gives the smallest p-value that it can.
            same = number and list(hypotheses) == list(systems[0][1])
            row[key], row[f"{key}_confidence"] = float(result.score), float(result.ci)
            row[f"{key}_p_value"] = 1.0 if same else result.p_value
        rows.append(row)
    return {"systems": rows, "signature": str(signatures["BLEU"])}
