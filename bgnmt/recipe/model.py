"""The settings that describe the Transformer."""

import math
from typing import Literal, Self

from pydantic import model_validator

from bgnmt.recipe.fields import Count, Fixed, Fraction, Size, Table, setting

SHAPE = Fixed.BY_WEIGHTS


class ModelSettings(Table):
    """The [model] table."""

    architecture: Literal["decoder", "encoder-decoder"] = setting(
        "decoder", SHAPE, "decoder or encoder-decoder"
    )
    attention: Literal["causal", "prefix", "aligned"] = setting(
        "aligned",
        SHAPE,
        "a decoder's source sees its past (causal) or all of itself (prefix); aligned is prefix, "
        "built to learn sooner",
    )
    layers: Size = setting(8, SHAPE, "an encoder-decoder has this many on each side")
    width: Size = setting(384, SHAPE, "numbers in each token's state")
    heads: Size = setting(6, SHAPE, "attention heads, which divide the width")
    feed_forward: Size = setting(1024, SHAPE, "the feed-forward's inner width")
    activation: Literal["swiglu", "gelu", "relu"] = setting("swiglu", SHAPE, "swiglu, gelu or relu")
    norm: Literal["pre", "post"] = setting("pre", SHAPE, "pre or post: before or after a sublayer")
    norm_kind: Literal["rms", "layer"] = setting("rms", SHAPE, "rms or layer")
    positions: Literal["rotary", "learned", "sinusoidal"] = setting(
        "rotary", SHAPE, "rotary, learned or sinusoidal"
    )
    bias: bool = setting(False, SHAPE, "in linear layers and norms")
    tied: bool = setting(True, SHAPE, "one matrix for the embeddings and the output")
    scale_embeddings: bool = setting(True, SHAPE, "by the square root of the width")
    dropout: Fraction = setting(
        "auto", Fixed.BY_RUN, 'on embeddings and sublayer outputs; "auto" follows the corpus size'
    )
    feed_forward_dropout: Fraction = setting(0.0, Fixed.BY_RUN, "inside the feed-forward")
    layers_per_block: Count = setting(
        0, SHAPE, "layers that share each parameter tensor; 0: all, 1 suits ZeRO-3"
    )

    @property
    def causal(self) -> bool:
        """Whether source tokens, too, see only what precedes them."""
        return self.architecture == "decoder" and self.attention == "causal"

    @property
    def aligned(self) -> bool:
        """Whether this is the aligned decoder, which `model.transformer` describes."""
        return self.architecture == "decoder" and self.attention == "aligned"

    @property
    def source_layers(self) -> int:
        """How many layers, from the first, work on the source. The others only attend to it."""
        return math.ceil(self.layers / 2) if self.aligned else self.layers

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError(
                f"model.width ({self.width}) must be an even multiple of model.heads ({self.heads})"
            )
        return self
