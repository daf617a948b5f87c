import pytest
import torch
from helpers import random_model
from torch import nn

from bgnmt.model.layers import AttentionInputs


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
