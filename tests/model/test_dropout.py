import pytest
import torch

from bgnmt.model.dropout import Dropout


def test_dropout_has_its_rate_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = Dropout()(torch.ones(100_000, 4), 0.2, training=True)
    assert (dropped == 0).float().mean(0).tolist() == pytest.approx([0.2] * 4, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.005)


def test_compiled_dropout_has_its_rate_and_switches_off_without_compiling_again():
    dropout, ones, graphs = Dropout(), torch.ones(100_000), []
    compiled = torch.compile(
        lambda x: dropout(x, 0.2, True), backend=lambda graph, _: graphs.append(graph) or graph
    )
    assert (compiled(ones) == 0).float().mean() == pytest.approx(0.2, abs=0.005)
    assert compiled(ones).mean() == pytest.approx(1, abs=0.01)
    dropout.switch(False, ones.device)
    assert torch.equal(compiled(ones), ones) and torch.equal(dropout(ones, 0.2, True), ones)
    assert len(graphs) == 1
