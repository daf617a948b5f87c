"""Recipes as text: TOML files, and KEY=VALUE assignments."""

import json
import tomllib
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import Any

from bgnmt.errors import UserError
from bgnmt.recipe.fields import Settings
from bgnmt.recipe.layers import NamedSettings, overlay
from bgnmt.recipe.schema import DECLARATIONS, DEFAULTS, flatten

BUILT_IN = Path(__file__).parent / "built_in"


def built_in_recipes() -> list[str]:
    """Return their names. `default` has no file: each setting declares its own default."""
    return sorted(["default", *(path.stem for path in BUILT_IN.glob("*.toml"))])


def read_recipe(recipe: str) -> NamedSettings:
    """Return what a built-in recipe, or a TOML file with its `base`, changes in `default`."""
    if recipe == "default":
        return NamedSettings(recipe, {})
    names = built_in_recipes()
    path = BUILT_IN / f"{recipe}.toml" if recipe in names else Path(recipe)
    if not path.exists() or path.is_dir():
        raise UserError(f"There is no recipe or file {recipe}. Built in are: {', '.join(names)}.")
    changes = flatten(read_toml(path))
    if not changes:
        raise UserError(f"{path} has no settings. `bgnmt recipe` prints a file to start from.")
    base = changes.pop("base", "default")
    if base not in names:
        raise UserError(f"{path}: base is {base!r}, not one of {', '.join(names)}.")
    settings = overlay(read_recipe(base).settings, changes)
    return NamedSettings(path.stem, settings, is_users_file=recipe not in names)


def load_settings(recipe: str) -> Settings:
    """Return every setting of a built-in recipe or of a TOML file."""
    return overlay(DEFAULTS, read_recipe(recipe).settings)


def read_toml(path: Path) -> dict[str, Any]:
    """Read a TOML file, which may begin with a byte order mark."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid TOML: {error}.") from None


def parse_assignments(assignments: Iterable[str]) -> Settings:
    """Turn KEY=VALUE strings into settings."""
    changes: Settings = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise UserError(f"--set takes KEY=VALUE, as in model.dropout=0.1, not {assignment}.")
        try:
            changes[key] = tomllib.loads(f"value = {text}")["value"]
        except (ValueError, RecursionError):
            changes[key] = text  # a word without quotes
    return changes


def as_toml(settings: Settings) -> str:
    """Write settings as a recipe file, with each one's meaning."""
    tables = []
    for table, keys in groupby(DECLARATIONS, key=lambda key: key.partition(".")[0]):
        lines = [f"[{table}]"]
        for key in keys:
            assignment = f"{key.partition('.')[2]} = {json.dumps(settings[key])}"
            lines.append(f"{assignment:<33} # {DECLARATIONS[key].meaning}")
        tables.append("\n".join(lines))
    return "\n\n".join(tables)
