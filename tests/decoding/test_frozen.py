from models import frozen

from bgnmt.decoding.constraints import Rule
from bgnmt.decoding.frozen import FrozenModel
from bgnmt.decoding.search import search
from bgnmt.text.tokenizers import BOS


def test_greedy_search_in_a_pruned_vocabulary_equals_banning_the_rest():
    model, sources = frozen("aligned", 20), [[BOS, 6, 7], [BOS, 19], [BOS, 12, 8, 9]]
    kept = [*range(6), 8, 11, 12, 15, 17, 19]
    banned = tuple(set(range(20)) - set(kept))
    rule = Rule(never=(12,), no_repeats=True)
    pruned = search([FrozenModel(model, vocabulary=kept)], sources, 1, 1.0, rules=[rule] * 3)
    rule = rule._replace(never=(12, *banned))
    whole = search([FrozenModel(model)], sources, 1, 1.0, rules=[rule] * 3)
    assert [best.tokens for (best,) in pruned] == [best.tokens for (best,) in whole]
