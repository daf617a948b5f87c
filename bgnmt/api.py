"""`prepare` and `train` for Python programs. Their arguments are the options of the commands."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Literal

from bgnmt.corpora.inputs import Corpus, Inputs
from bgnmt.data import prepare as preparing
from bgnmt.errors import UserError
from bgnmt.model.folder import ModelFolder
from bgnmt.recipe import NamedSettings, read_recipe
from bgnmt.recipe.layers import layers_for_prepare
from bgnmt.text.reading import TextFile

PathName = str | os.PathLike[str]
# One file with both languages, two files that align, or a `Corpus`, which can say more.
Pairs = PathName | tuple[PathName, PathName] | Corpus


def prepare(
    *corpora: Pairs,
    valid: Pairs | list[Pairs] | None = None,
    exclude: Pairs | list[Pairs] | None = None,
    out: PathName = "data/prepared",
    recipe: PathName | None = None,
    settings: Mapping[str, Any] | None = None,
    tokenizer_from: PathName | None = None,
    overwrite: bool = False,
    dropped: IO[bytes] | None = None,
) -> Path:
    """Clean and tokenize parallel text, pack it into shards, and return their folder.

    `settings` is --set, as in {"model.dropout": 0.1}. `dropped` gets the pairs that are left out.
    """
    if not corpora:
        raise UserError("Give a corpus, such as 'corpus.tmx' or ('train.bg', 'train.en').")
    parent = Path(tokenizer_from) if tokenizer_from else None
    excluded = [file for corpus in _corpora(exclude) for file in corpus.by_file()]
    inputs = Inputs(_corpora(list(corpora)), _corpora(valid), excluded, parent)
    tokenizer = inherited = None
    if parent:
        model = ModelFolder(parent)
        tokenizer = model.tokenizer
        inherited = NamedSettings(model.config.origin.recipe_name, model.recipe.settings())
    named = read_recipe(os.fspath(recipe)) if recipe else None
    name, base, changes = layers_for_prepare(named, inherited, dict(settings or {}))
    preparing.prepare(inputs, Path(out), name, base, changes, tokenizer, overwrite, dropped)
    return Path(out)


def train(
    data: PathName,
    run: PathName,
    *,
    recipe: PathName | None = None,
    settings: Mapping[str, Any] | None = None,
    deepspeed_config: PathName | None = None,
    init_from: PathName | None = None,
    extend: bool = False,
    stop_after: int | None = None,
    device: Literal["cpu", "cuda"] | None = None,
) -> list[dict[str, Any]]:
    """Train on prepared `data` in the folder `run`, or resume it. Return all its metrics so far.

    An interrupt saves the run, and then raises `KeyboardInterrupt`.
    """
    from bgnmt.runs.metrics import read_metrics
    from bgnmt.runs.run import Run
    from bgnmt.training import job
    from bgnmt.training.request import Request
    from bgnmt.training.signals import catch_stop_signals

    if device not in (None, "cpu", "cuda") or (stop_after is not None and stop_after < 1):
        raise UserError("device is cpu or cuda, and stop_after is a step from 1 on.")
    request = Request(
        data=os.fspath(data),
        run=Path(run),
        recipe=os.fspath(recipe) if recipe else None,
        changes=dict(settings or {}),
        deepspeed_config=os.fspath(deepspeed_config) if deepspeed_config else None,
        init_from=Path(init_from) if init_from else None,
        extend=extend,
        stop_after=stop_after,
        device=device,
    )
    with catch_stop_signals(exiting=False) as stop:
        if job.train(request, stop):
            raise KeyboardInterrupt
    return read_metrics(Run(Path(run)).metrics)


def _corpora(given: Pairs | Sequence[Pairs] | None) -> list[Corpus]:
    if given is None or isinstance(given, list):
        return [corpus for each in given or [] for corpus in _corpora(each)]
    if isinstance(given, Corpus):
        return [given]
    paths: Any = given if isinstance(given, tuple) else [given]
    if len(paths) not in (1, 2):
        raise UserError("A corpus is one file, or a tuple of two. Put several corpora in a list.")
    return [Corpus(tuple(TextFile(Path(path)) for path in paths))]
