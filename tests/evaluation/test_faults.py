from pathlib import Path

from helpers import bgnmt, write_lines
from sample_systems import evaluate

from bgnmt.evaluation import systems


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


def test_a_number_that_is_a_thousand_times_off_is_lost():
    found = systems.evaluate(
        hypotheses=["1250 kg", "1.25 kg"], source=["1,250 кг"] * 2, references=[["1.25 kg"] * 2]
    )
    assert found.results["faults"]["lost_numbers"] == {"lines": [1], "of": 2}
