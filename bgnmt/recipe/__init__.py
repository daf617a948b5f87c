"""Recipes: the typed settings that say what is learned.

`fields` shows how a setting is declared, and `layers` which value a command ends up with.
"""

from bgnmt.recipe.data import DataSettings, TokenizerSettings
from bgnmt.recipe.fields import Fixed, Settings
from bgnmt.recipe.files import (
    as_toml,
    built_in_recipes,
    load_settings,
    parse_assignments,
    read_recipe,
    read_toml,
)
from bgnmt.recipe.layers import NamedSettings, overlay
from bgnmt.recipe.model import ModelSettings
from bgnmt.recipe.schema import KEYS, Recipe, StoredSettings, differences, flatten, keys_fixed
from bgnmt.recipe.train import TrainSettings

__all__ = [
    "KEYS",
    "DataSettings",
    "Fixed",
    "ModelSettings",
    "NamedSettings",
    "Recipe",
    "Settings",
    "StoredSettings",
    "TokenizerSettings",
    "TrainSettings",
    "as_toml",
    "built_in_recipes",
    "differences",
    "flatten",
    "keys_fixed",
    "load_settings",
    "overlay",
    "parse_assignments",
    "read_recipe",
    "read_toml",
]
