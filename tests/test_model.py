import copy
from itertools import accumulate

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import SHAPES, random_model
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef

from bgnmt.data.batch import Sizes, make_batch
from bgnmt.data.packing import fill_rows, join_pair, pack
from bgnmt.model import loss
from bgnmt.model.dropout import Dropout
from bgnmt.model.layers import AttentionInputs
from bgnmt.model.linear import Linear
from bgnmt.text.tokenizers import SEP
from bgnmt.training.acceleration import run_in_parts

RNG = np.random.default_rng(0)
PAIRS = [
    np.array(join_pair(*(RNG.integers(6, 40, size).tolist() for size in sizes)))
    for sizes in [(5, 2), (3, 20), (9, 9), (1, 1), (20, 7), (12, 15), (4, 4)]
]


def batch_of(pairs, recipe):
    rows = fill_rows(pairs, [*pack(list(map(len, pairs)), 64), []], 64)
    return make_batch(rows, recipe.model, recipe.train.source_loss)


def loss_and_gradients(model, batches):
    model.zero_grad()
    total = sum(model(batch)[0] for batch in batches)
    total.backward()
    return total.detach(), {name: weight.grad for name, weight in model.named_parameters()}


@pytest.mark.parametrize("shape", SHAPES)
def test_packed_pairs_give_the_loss_and_gradients_of_single_ones(shape):
    model, recipe = random_model(shape)
    packed = loss_and_gradients(model, [batch_of(PAIRS, recipe)])
    alone = [make_batch(pair[None], recipe.model, recipe.train.source_loss) for pair in PAIRS]
    torch.testing.assert_close(packed, loss_and_gradients(model, alone), atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("shape", SHAPES)
def test_no_position_sees_the_token_that_it_predicts(shape):
    model, recipe = random_model(shape)
    pair, changed = PAIRS[2], PAIRS[2].copy()
    changed[-4] += 1
    batches = [
        make_batch(row[None], recipe.model, recipe.train.source_loss) for row in (pair, changed)
    ]
    before, after = (model.states(batch)[0] for batch in batches)
    predicting = int((batches[0].labels != batches[1].labels).nonzero())
    assert torch.equal(before[: predicting + 1], after[: predicting + 1])
    assert not torch.allclose(before[predicting + 1], after[predicting + 1])


def test_only_prefix_attention_lets_the_source_see_ahead():
    rows = np.array([[*join_pair([7, 8], [9]), 0]])
    causal, prefix = (make_batch(rows, random_model(s)[1].model) for s in ("causal", "prefix"))
    assert causal.text.sees[0, :, 1].tolist() == [1, 2, 3, 4, 5, 6, 7]
    assert prefix.text.sees[0, :, 1].tolist() == [3, 3, 3, 4, 5, 6, 7]
    assert prefix.picks.tolist() == [3, 4]  # no logits for positions without a loss
    weighted = make_batch(rows, random_model("causal")[1].model, source_loss=0.5)
    assert weighted.weights.tolist() == [0.5, 0.5, 0.5, 1, 1]
    assert weighted.labels[2] == SEP


@pytest.mark.parametrize("objective", [(0, 0, 1), (0.1, 0, 1), (0.1, 2, 2)])
def test_the_chunked_loss_equals_torchs(objective, monkeypatch):
    monkeypatch.setattr(loss, "CPU_CHUNK_LOGITS", 1)
    smoothing, r_drop, passes = objective
    torch.manual_seed(0)
    hidden, output = (
        torch.randn(passes, 600, 8, requires_grad=True),
        torch.randn(30, 8, requires_grad=True),
    )
    labels, weights = torch.randint(30, (600,)), torch.rand(600)
    bias = torch.randn(30, requires_grad=True)

    logits = hidden @ output.T + bias
    each = torch.stack(
        [F.cross_entropy(z, labels, reduction="none", label_smoothing=smoothing) for z in logits]
    )
    log_p = logits.log_softmax(-1)
    divergence = F.kl_div(log_p.flip(0), log_p, reduction="none", log_target=True).sum(-1)
    expected = ((each + r_drop * divergence).mean(0) * weights).sum()
    actual, _ = loss.output_loss(hidden, output, bias, labels, weights, loss.Objective(*objective))

    torch.testing.assert_close(actual, expected)
    gradients = [
        torch.autograd.grad(value / 7, [hidden, output, bias]) for value in (actual, expected)
    ]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("outputs", [3, 17])
def test_linear_equals_torchs(outputs):
    x, weight, bias = inputs = [
        torch.randn(s, requires_grad=True) for s in [(2, 5, 8), (outputs, 8), outputs]
    ]
    results = [Linear(weight, bias)(x), F.linear(x, weight, bias)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sin().sum(), inputs) for y in results), atol=1e-4, rtol=1e-4
    )


def test_dropout_has_its_rate_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = Dropout()(torch.ones(100_000, 4), 0.2, training=True)
    assert (dropped == 0).float().mean(0).tolist() == pytest.approx([0.2] * 4, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize("shape", ["reference", "encoder-decoder"])
def test_the_classic_layers_equal_torchs(shape):
    layer = random_model(shape)[0].decoder.layers()[0]
    x, source = torch.randn(2, 5, 20), torch.randn(2, 7, 20)
    mask = nn.Transformer.generate_square_subsequent_mask(5)
    has_source = shape == "encoder-decoder"
    kind = nn.TransformerDecoderLayer if has_source else nn.TransformerEncoderLayer
    theirs = kind(20, 2, 31, 0.0, layer.settings.activation, batch_first=True)
    names = {
        "qkv": "self_attn.in_proj_",
        "out": "self_attn.out_proj.",
        "up": "linear1.",
        "down": "linear2.",
    }
    state = {}
    for part in ("weight", "bias"):
        ours = {name: getattr(linear, part) for name, linear in layer.linear.items()}
        state |= {f"{prefix}{part}": ours[name] for name, prefix in names.items()}
        for number, n in enumerate([0, 2, 1] if has_source else [0, 1], start=1):
            state[f"norm{number}.{part}"] = layer.norms[n].keywords[part.replace("weight", "gain")]
        if has_source:
            state[f"multihead_attn.in_proj_{part}"] = torch.cat([ours["cross_q"], ours["cross_kv"]])
            state[f"multihead_attn.out_proj.{part}"] = ours["cross_out"]
    theirs.load_state_dict(state)
    inputs = AttentionInputs(mask, None, source, torch.zeros(5, 7) if has_source else None)
    expected = theirs(x, source, mask) if has_source else theirs(x, mask)
    torch.testing.assert_close(layer(x, inputs), expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("shape", ["prefix", "reference", "encoder-decoder"])
def test_the_whole_pass_compiles_as_one_graph(shape):
    """One graph is what a CUDA graph needs. Tracing it takes no GPU and no compiler."""
    model, recipe = random_model(shape)
    model.objective = loss.Objective(0.1, 2.0, 2 if shape == "prefix" else 1)
    compiled = copy.deepcopy(model)
    compiled.forward = torch.compile(
        compiled.forward, backend="aot_eager", fullgraph=True, dynamic=False
    )
    batches = [batch_of(PAIRS, recipe)]
    torch.testing.assert_close(
        loss_and_gradients(compiled, batches),
        loss_and_gradients(model, batches),
        atol=2e-4,
        rtol=1e-4,
    )


@pytest.mark.parametrize("shape", ["prefix", "encoder-decoder"])
def test_flex_attention_sees_what_the_dense_mask_does(shape):
    """A CPU has only its forward pass."""
    model, recipe = random_model(shape)
    batch = batch_of(PAIRS, recipe)
    with torch.no_grad():
        expected = model.states(batch)
        model.flex_attention = True
        flexible = torch.compile(model.states, backend="eager", fullgraph=True, dynamic=False)
        torch.testing.assert_close(flexible(batch), expected, atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(model.states(batch), expected)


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


@pytest.mark.parametrize("shape", ["prefix", "encoder-decoder"])
def test_padding_to_fixed_sizes_changes_no_loss(shape):
    model, recipe = random_model(shape)
    rows = fill_rows(PAIRS, pack(list(map(len, PAIRS)), 64), 64)
    loose, fixed, too_small = (
        make_batch(rows, recipe.model, sizes=sizes)
        for sizes in (None, Sizes(128, 60, 64), Sizes(8, 8, 8))
    )
    assert fixed.sizes == (128, 60 if fixed.source else 0, 64) and too_small.sizes == loose.sizes
    torch.testing.assert_close(model(fixed), model(loose))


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
