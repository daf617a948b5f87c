import pytest

from bgnmt.recipe import Recipe, load_settings


@pytest.mark.parametrize(
    ("architecture", "attention", "causal", "aligned", "source_layers"),
    [
        ("decoder", "causal", True, False, 5),
        ("decoder", "prefix", False, False, 5),
        ("decoder", "aligned", False, True, 3),
        ("encoder-decoder", "causal", False, False, 5),
        ("encoder-decoder", "aligned", False, False, 5),
    ],
)
def test_only_a_decoder_has_kinds_of_attention(
    architecture, attention, causal, aligned, source_layers
):
    changes = {"model.architecture": architecture, "model.attention": attention, "model.layers": 5}
    model = Recipe.resolve(load_settings("default") | changes).model
    assert (model.causal, model.aligned, model.source_layers) == (causal, aligned, source_layers)
