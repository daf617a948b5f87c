"""Commands that an error message offers to the user."""

import json
import shlex

from bgnmt.data.prepared import Prepared
from bgnmt.recipe import KEYS, Settings, built_in_recipes, load_settings


def prepare_command(
    data: Prepared, recipe: str | None, settings: Settings, new_tokenizer: bool
) -> str:
    """Return the command that prepares the text of `data` again, with these settings."""
    arguments, keys = data.manifest.arguments, KEYS
    if "--tokenizer-from" in arguments:
        if new_tokenizer:
            at = arguments.index("--tokenizer-from")
            arguments = arguments[:at] + arguments[at + 2 :]
        else:
            keys = [key for key in KEYS if not key.startswith("tokenizer.")]
    name = data.manifest.recipe_name
    name = recipe or (name if name in built_in_recipes() else "default")
    command = ["bgnmt", "prepare", *arguments, "--out", f"{data.folder}-2", "--recipe", name]
    base = load_settings(name)
    if settings["train.epochs"] != base["train.epochs"]:
        base["train.steps"] = 0  # as setting the epochs makes it
    for key in keys:
        if (value := settings[key]) != base[key]:
            command += ["--set", f"{key}={value if isinstance(value, str) else json.dumps(value)}"]
    return shlex.join(command)
