from collections import Counter

import pytest
from helpers import (
    write_corpus,
)
from preparing import (
    PAIRS,
    WORDS,
    examples_by_copy,
    pairs_by_copy,
    prepare,
    subwords,
    training_pairs,
)


@pytest.mark.parametrize("kind", ["bpe", "unigram", "morpheme"])
def test_segmentation_is_sampled_for_each_epoch(kind):
    settings = ["--set", f"tokenizer.kind={kind}", "--set", "train.epochs=5", *WORDS[4:]]
    data = subwords(PAIRS, *settings, "--set", "data.bpe_dropout=0.2")
    assert pairs_by_copy(data) == [Counter(PAIRS)] * 5
    assert len({str(sorted(examples)) for examples in examples_by_copy(data)}) == 5
    assert data.manifest.tokens > subwords(PAIRS, *settings, out="plain").manifest.tokens


def test_a_note_that_the_source_lacks_is_not_learned():
    both = ("в писмена форма. - (DE) Съгласен съм.", "in writing. - (DE) I agree.")
    stray = [(bg, f"in writing. - (DE) {en}") for bg, en in PAIRS[:4]]
    corpus = ["--train", *write_corpus("a", [both, *stray[:2], *PAIRS[4:]])]
    data = prepare(*corpus, "--valid", *write_corpus("v", stray[2:]))
    assert training_pairs(data) == Counter([both, *PAIRS[:2], *PAIRS[4:]])
    assert data.valid_pairs() == stray[2:]
