import copy
from itertools import accumulate

import torch
from helpers import random_model
from models import PAIRS, batch_of, loss_and_gradients
from torch.multiprocessing.reductions import StorageWeakRef

from bgnmt.training.acceleration import run_in_parts


def test_under_zero3_a_blocks_weights_can_be_freed_between_the_passes():
    model, recipe = random_model("causal")
    batch = batch_of(PAIRS, recipe)
    _, expected = loss_and_gradients(copy.deepcopy(model), [batch])
    run_in_parts(model, lambda plain: plain, zero3=True, recompute=False)
    total, _ = model(batch)
    for weight in model.decoder.blocks.parameters():
        gathered = StorageWeakRef(weight.untyped_storage())
        weight.data = weight.data.clone()  # as when ZeRO-3 frees it, and gathers it again
        assert gathered.expired()
    total.backward()
    torch.testing.assert_close({n: w.grad for n, w in model.named_parameters()}, expected)


def test_recomputing_holds_one_layers_activations_at_a_time():
    def peak_bytes(recompute):
        model, recipe = random_model("prefix", changes={"model.layers": 12})
        if recompute:
            run_in_parts(model, lambda plain: plain, zero3=False, recompute=True)
        batch = batch_of(PAIRS * 20, recipe)
        with torch.profiler.profile(profile_memory=True) as profile:
            model(batch)[0].backward()
        events = profile.profiler.kineto_results.events()
        changes = sorted((e.start_ns(), e.nbytes()) for e in events if e.name() == "[memory]")
        return max(accumulate(size for _, size in changes))

    assert peak_bytes(recompute=True) < peak_bytes(recompute=False) / 3
