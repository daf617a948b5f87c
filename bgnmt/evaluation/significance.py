"""Whether one system really beats another: sacreBLEU's paired bootstrap."""

from collections.abc import Sequence
from typing import Any

from sacrebleu.significance import PairedTest

from bgnmt.evaluation.metrics import RESAMPLES, Lines, check_lengths, make_metrics, signature_key


def compare_systems(
    systems: Sequence[tuple[str, Lines]],
    references: Sequence[Lines],
    names: Sequence[str] = ("bleu", "chrf"),
    tokenizer: str = "13a",
) -> dict[str, Any]:
    """Test each system against the first. Each gets its scores, intervals and p-values."""
    for _, hypotheses in systems:
        check_lengths(hypotheses, references)
    rows: list[dict[str, Any]] = [{"name": name} for name, _ in systems]
    results: dict[str, Any] = {"systems": rows}
    for name, metric in make_metrics(names, tokenizer).items():
        metric._ref_cache = metric._cache_references(references)  # once for all systems
        signatures, scores = PairedTest(list(systems), {name: metric}, None, "bs", RESAMPLES)()
        ((label, signature),) = signatures.items()
        results[signature_key(name)] = str(signature)
        tests: list[Any] = scores[label]
        for row, test, (_, hypotheses) in zip(rows, tests, systems, strict=True):
            row[name], row[f"{name}_confidence"] = float(test.score), float(test.ci)
            # For identical systems, sacreBLEU gives the smallest p-value that it can.
            identical = row is not rows[0] and list(hypotheses) == list(systems[0][1])
            row[f"{name}_p_value"] = 1.0 if identical else test.p_value
    return results
