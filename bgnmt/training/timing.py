"""How many updates fit in `train.minutes`, by a short trial that is then thrown away."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import count

from bgnmt.data.prepared import Prepared
from bgnmt.runs.checkpoints import WEIGHTS
from bgnmt.runs.inputs import ValidationText
from bgnmt.training.ds_config import without_monitors
from bgnmt.training.engine import Engine
from bgnmt.training.loader import load_updates
from bgnmt.training.plan import Plan
from bgnmt.training.ranks import Ranks
from bgnmt.training.signals import children_ignore_stop_signals
from bgnmt.training.validation import validate

log = logging.getLogger(__name__)

UNTIMED_UPDATES = 2  # the first are slow
TIMED_SHARE, MAX_TIMED_SECONDS = 0.01, 30
TIMED_PAIRS = 100  # of each validation set, on each rank
TRAINED_SHARE = 0.4  # of an untrained model's time to validate: that one never ends a sentence
MIN_UPDATES = 10


def updates_that_fit(
    plan: Plan, data: Prepared, texts: Sequence[ValidationText], ranks: Ranks, started: float
) -> int:
    """Return the length of a run that ends on time. `started` is when its command did."""
    settings = plan.recipe.train
    trial = replace(plan, deepspeed_config=without_monitors(plan.deepspeed_config))
    with children_ignore_stop_signals(), closing(Engine(trial, ranks)) as engine:
        engine.warm_up(data)
        update = _seconds_per_update(engine, data)
        validation = _seconds_per_validation(engine, data, texts)

    left = 60 * settings.minutes - (time.monotonic() - started)
    if settings.validate_every < 1:
        steps = (left - validation * math.ceil(1 / settings.validate_every)) / update
    else:
        steps = (left - validation) / (update + validation / settings.validate_every)
    steps = min(ranks.gather(math.floor(steps)))
    if steps < MIN_UPDATES:
        log.warning(
            f"Starting and validating take all of train.minutes, so the run will be late: it makes "
            f"{MIN_UPDATES} updates. An update takes {update:.2g} s, and a validation "
            f"{validation:.2g} s."
        )
    return max(MIN_UPDATES, steps)


def _seconds_per_update(engine: Engine, data: Prepared) -> float:
    plan, ranks = engine.plan, engine.ranks
    limit = min(MAX_TIMED_SECONDS, TIMED_SHARE * 60 * plan.recipe.train.minutes)
    with closing(load_updates(data, plan, ranks, 0)) as updates:
        for step in count():
            if step <= UNTIMED_UPDATES:
                start = time.monotonic()
            batches = ranks.on_each(lambda: next(updates))
            with ranks.updating():
                is_late = time.monotonic() - start > limit
                (is_enough,) = engine.update(plan.first_dropout + step, batches, [is_late]).flags
            if is_enough and step > UNTIMED_UPDATES:
                break
    return (time.monotonic() - start) / (step + 1 - UNTIMED_UPDATES)


def _seconds_per_validation(
    engine: Engine, data: Prepared, texts: Sequence[ValidationText]
) -> float:
    ranks = engine.ranks
    # A GPU takes about as long for many sentences as for a few, so it gets them all.
    most = TIMED_PAIRS * ranks.size if ranks.device.type == "cpu" else None
    parts = [text.model_copy(update={"pairs": text.pairs[:most]}) for text in texts]
    start = time.monotonic()
    validate(engine.gather(WEIGHTS, ranks.device), engine.plan.recipe, data.tokenizer, parts, ranks)
    share = sum(len(part.pairs) for part in parts) / sum(len(text.pairs) for text in texts)
    return TRAINED_SHARE * (time.monotonic() - start) / share
