"""What each stage of a build took and gained."""

from collections.abc import Sequence
from pathlib import Path

from bgnmt import storage
from bgnmt.building.plan import RESULT, BuildPlan


class StageResult(storage.Record):
    """A finished stage. Only one that makes a model of the wanted direction has scores."""

    minutes: float
    tokens: int = 0  # trained on
    parameters: int = 0
    scores: Sequence[tuple[str, float]] = ()  # BLEU by name: the validation set, then the tests


def read_results(out: Path, plan: BuildPlan) -> dict[str, StageResult]:
    """Return the finished stages, in order. "start" is the model that a build began with."""
    paths = {name: out / name / RESULT for name in ["start", *plan.stages]}
    return {name: StageResult.read(path) for name, path in paths.items() if path.exists()}


def best_stage(results: dict[str, StageResult]) -> str | None:
    """Return the stage whose model has the best validation BLEU. The later one wins a tie."""
    bleu = {stage: result.scores[0][1] for stage, result in results.items() if result.scores}
    return max(reversed(bleu), key=bleu.__getitem__, default=None)


def write_table(out: Path, plan: BuildPlan) -> str:
    """Write results.md, with each score's gain over the best earlier model, and return it."""
    results = read_results(out, plan)
    scored = [result for result in results.values() if result.scores]
    names = [name for name, _ in scored[0].scores] if scored else []
    headers = [f"BLEU, {storage.plain_name(name)}" for name in names]
    rows = [["Stage", "Minutes", "Parameters", *headers], ["---", *["--:"] * (2 + len(names))]]
    earlier: dict[str, StageResult] = {}
    for stage, result in results.items():
        scores = [bleu for _, bleu in result.scores]
        cells = [f"{bleu:.2f}" for bleu in scores] or [""] * len(names)
        if scores and (best := best_stage(earlier)):
            pairs = zip(scores, earlier[best].scores, strict=True)
            cells = [f"{new:.2f} ({new - old:+.2f})" for new, (_, old) in pairs]
        size = f"{result.parameters / 1e6:.1f}M" if scores else ""
        rows.append([stage, f"{result.minutes:.1f}", size, *cells])
        earlier[stage] = result
    lines = [f"| {' | '.join(row)} |" for row in rows]
    if unfinished := [stage for stage in plan.stages if stage not in results]:
        lines += ["", f"Not finished: {', '.join(unfinished)}"]
    with storage.whole_file(out / "results.md") as draft:
        draft.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return "\n".join(lines)
