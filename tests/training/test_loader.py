from contextlib import closing
from itertools import islice

import torch
from engines import plan_for

from bgnmt.data.prepared import Prepared
from bgnmt.training.loader import load_updates
from bgnmt.training.ranks import Ranks

CPU = torch.device("cpu")


def load(prepared, plan, rank, first, count):
    with closing(load_updates(prepared, plan, Ranks(rank, plan.split.ranks, CPU), first)) as parts:
        return list(islice(parts, count))


def test_an_update_is_the_same_from_any_start_and_on_any_ranks(data):
    prepared = Prepared(data)
    alone = load(prepared, plan_for(prepared), 0, 0, 11)[10]
    plan = plan_for(prepared, ranks=2, **{"train.micro_batch_tokens": 128})
    parts = [load(prepared, plan, rank, 10, 1)[0] for rank in range(2)]
    assert [len(part.batches) for part in parts] == [2, 2]
    assert sum(part.tokens for part in parts) == alone.tokens

    def labels(batches):
        return torch.cat([batch.labels[batch.weights > 0] for batch in batches]).tolist()

    assert labels(parts[0].batches + parts[1].batches) == labels(alone.batches)
    assert alone.weight == len(labels(alone.batches))


def test_a_compiled_run_gets_batches_of_one_size(data):
    prepared = Prepared(data)
    plain, compiled = (
        load(prepared, plan_for(prepared, **{"train.compile": compiles}), 0, 0, 24)
        for compiles in (False, True)
    )
    assert len({part.batches[0].sizes for part in plain}) > 1
    assert len({part.batches[0].sizes for part in compiled}) == 1
    assert all(part.fits for part in compiled)
    assert [part.weight for part in compiled] == [part.weight for part in plain]
