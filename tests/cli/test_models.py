import re
import tomllib
from pathlib import Path

from helpers import REPO, bgnmt, refusal

from bgnmt.recipe import built_in_recipes


def test_the_help_names_every_built_in_recipe():
    assert set(built_in_recipes()) <= set(re.findall(r"\w+", bgnmt("recipe", "--help").stdout))


def test_a_stored_recipe_is_printed_with_its_changes():
    out = bgnmt("recipe", REPO / "tests/fixtures/v2/model", "--set", "decode.beam=7").stdout
    recipe = tomllib.loads(out)
    assert (recipe["model"]["width"], recipe["decode"]["beam"]) == (16, 7)


def test_consolidating_takes_one_choice_of_weights():
    assert "not both" in refusal("consolidate", "run", "--out", "a", "--step", 1, "--average", 2)


def test_a_job_script_finds_the_launcher():
    assert Path(bgnmt("slurm-folder").stdout.strip(), "launch.sh").is_file()
