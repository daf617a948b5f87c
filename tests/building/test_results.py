from pathlib import Path

from bgnmt.building.plan import BuildPlan
from bgnmt.building.results import StageResult, write_table
from bgnmt.recipe import load_settings


def test_a_gain_is_over_the_best_earlier_model():
    stages = ["base", "back-translation", "in-domain"]
    settings = load_settings("tiny")
    plan = BuildPlan(
        stages=stages, recipe_name="", settings=settings, student_settings={}, inputs=0
    )
    for stage, bleu in zip(stages, [30, 29, 33], strict=True):
        StageResult(minutes=1, scores=[("a|b", bleu)]).write(Path("out", stage, "result.json"))
    table = write_table(Path("out"), plan)
    assert "29.00 (-1.00)" in table and "33.00 (+3.00)" in table and "BLEU, a_b |" in table
