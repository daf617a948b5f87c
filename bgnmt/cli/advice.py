"""Commands that an error message offers to the user."""

import json
import shlex

from bgnmt.corpora.inputs import Inputs
from bgnmt.data.prepared import Prepared
from bgnmt.recipe import KEYS, Settings, built_in_recipes, load_settings


def prepare_command(
    data: Prepared, recipe: str | None, settings: Settings, new_tokenizer: bool
) -> str:
    """Return the command that prepares the text of `data` again, with these settings."""
    inputs, keys = data.manifest.inputs, KEYS
    arguments = _input_options(inputs)
    if inputs.tokenizer_from and not new_tokenizer:
        arguments += ["--tokenizer-from", str(inputs.tokenizer_from)]
        keys = [key for key in KEYS if not key.startswith("tokenizer.")]
    name = data.manifest.recipe_name
    name = recipe or (name if name in built_in_recipes() else "default")
    command = ["bgnmt", "prepare", *arguments, "--out", f"{data.folder}-2", "--recipe", name]
    base = load_settings(name)
    if settings["train.epochs"] != base["train.epochs"]:
        base["train.steps"] = 0  # as setting the epochs makes it
    if any(settings[key] != base[key] for key in ("train.epochs", "train.steps")):
        base["train.minutes"] = 0
    for key in keys:
        if (value := settings[key]) != base[key]:
            command += ["--set", f"{key}={value if isinstance(value, str) else json.dumps(value)}"]
    return shlex.join(command)


def _input_options(inputs: Inputs) -> list[str]:
    """Return the options from which `gather_inputs` makes this record again."""
    roles = [("--train" if len(c.files) == 2 else "--corpus", c) for c in inputs.train]
    roles += [("--valid", c) for c in inputs.valid] + [("--exclude", c) for c in inputs.exclude]
    options = []
    for flag, corpus in roles:
        paths = [str(file.path or "-") for file in corpus.files]
        if corpus.is_reversed:
            paths.reverse()
        options.append(("--back-translated" if corpus.back_translated else flag, *paths))
        if corpus.weight != 1:
            options.append(("--weight", paths[0], f"{corpus.weight:g}"))
        if corpus.languages:
            options.append(("--languages", paths[0], *corpus.languages))
        options += [
            ("--encoding", f"{file.path}={file.encoding}" if file.path else file.encoding)
            for file in corpus.files
            if file.encoding != "utf-8"
        ]
    columns = {c.columns[::-1] if c.is_reversed else c.columns for _, c in roles if c.columns}
    options += [("--columns", ",".join(pair)) for pair in columns]
    return [word for option in options for word in option]
