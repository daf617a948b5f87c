import pytest
from engines import plan_for

from bgnmt.data.prepared import Prepared
from bgnmt.model.transformer import count_parameters
from bgnmt.training.memory_estimate import estimate_memory

LARGE = {"model.layers": 8, "model.width": 512, "model.feed_forward": 2048}


def estimate(data, stage=2, corpus_tokens=0, **changes):
    config = {"zero_optimization": {"stage": stage}}
    plan = plan_for(Prepared(data), config, ranks=2, **LARGE | changes)
    return estimate_memory(plan, True, corpus_tokens)


def test_each_zero_stage_halves_one_more_part_on_two_ranks(data):
    plan = plan_for(Prepared(data), **LARGE)
    parameters = count_parameters(plan.recipe, plan.vocab_size)
    stages = [estimate(data, stage)[0] for stage in range(4)]
    saved = [(stages[n] - stages[n + 1]) / parameters for n in range(3)]
    assert saved == pytest.approx([16 / 2, 8 / 2, 4 / 2])  # optimizer, gradients, weights
    assert estimate(data)[1] == 16 * parameters


def test_recomputing_saves_memory(data):
    assert estimate(data, **{"train.activation_checkpointing": True})[0] < estimate(data)[0]


def test_the_host_needs_room_to_count_a_sample_of_the_corpus(data):
    assert estimate(data, corpus_tokens=10**9)[1] == pytest.approx(1e9, rel=0.2)
    assert estimate(data, corpus_tokens=10**9, **{"model.attention": "prefix"})[1] < 0.6e9
