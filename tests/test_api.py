import os
import signal

import pytest
from helpers import MICRO, last_state, sample_corpus, wait_for

import bgnmt
from bgnmt.data.prepared import Prepared
from bgnmt.runs.metrics import Metrics


def test_from_a_corpus_to_a_score_with_an_interrupt_on_the_way(data, monkeypatch):
    train, valid = sample_corpus("train", 150), sample_corpus("valid", 6, "dev")
    folder = bgnmt.prepare(tuple(train), valid=tuple(valid), settings=MICRO)
    assert Prepared(folder).manifest.checksum == Prepared(data).manifest.checksum  # the command's

    write, handler = Metrics.write, signal.getsignal(signal.SIGINT)

    def write_and_interrupt(*arguments):
        write(*arguments)
        monkeypatch.setattr(Metrics, "write", write)
        os.kill(os.getpid(), signal.SIGINT)
        wait_for(lambda: signal.getsignal(signal.SIGINT) == signal.SIG_DFL)  # it has arrived

    monkeypatch.setattr(Metrics, "write", write_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        bgnmt.train(folder, "run", settings={"train.steps": 5})
    assert 0 < last_state("run").step < 5 and signal.getsignal(signal.SIGINT) == handler

    last = bgnmt.train(folder, "run")[-1]
    scores = bgnmt.evaluate("run", source=valid[0], references=[valid[1]], beam=1).results
    assert last["step"] == 5
    assert scores["perplexity"] == pytest.approx(last["valid_perplexity"], rel=1e-3)


def test_mistakes_are_named():
    with pytest.raises(bgnmt.UserError, match="Give a corpus"):
        bgnmt.prepare()
    with pytest.raises(bgnmt.UserError, match="one file, or a tuple of two"):
        bgnmt.prepare(("a", "b", "c"))
    with pytest.raises(bgnmt.UserError, match="device is cpu or cuda"):
        bgnmt.train("data", "run", device="tpu")
