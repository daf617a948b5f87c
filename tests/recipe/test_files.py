from pathlib import Path

import pytest
from helpers import bgnmt, refusal

from bgnmt.recipe import built_in_recipes, load_settings


@pytest.mark.parametrize("name", built_in_recipes())
def test_a_printed_recipe_reads_back(name):
    Path("mine.toml").write_text(bgnmt("recipe", name).stdout)
    assert load_settings("mine.toml") == load_settings(name)


def test_recipe_files_as_windows_saves_them():
    text = 'base = "tiny"\r\n# мой\r\n[model]\r\nlayers = 3'
    Path("r.toml").write_bytes(text.encode("utf-8-sig"))
    assert load_settings("r.toml") == load_settings("tiny") | {"model.layers": 3}
    Path("r.toml").write_bytes(text.encode("utf-16"))
    assert "Save it as UTF-8" in refusal("recipe", "r.toml")
    Path("r.toml").write_text("[model]\nactivation = “gelu”\n")
    assert "line 2" in refusal("recipe", "r.toml")
    Path("r.toml").write_text("")
    assert "no settings" in refusal("recipe", "r.toml")
