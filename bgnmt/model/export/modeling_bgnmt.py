"""A bgnmt decoder for `transformers`. `bgnmt export` copies this file into the model's folder.

The prompt is `<s> source <sep>`, and the model continues it with the translation. Under prefix
attention, each token before `<sep>` sees the whole source. Aligned attention adds to that: the
target counts its positions from `<sep>`, each side has an embedding, attention reads each token
mixed with the one before it, and the source passes through the lower layers only. Such a model has
no KV cache here. The file needs nothing of bgnmt.

Shapes: B sentences, T new tokens, S tokens so far, H heads, d numbers in a head.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import GenerationMixin, PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutput


class BgnmtConfig(PretrainedConfig):
    """A Llama's settings, and those in which a bgnmt model may differ from one."""

    model_type = "bgnmt"


def _linear(config: BgnmtConfig, inputs: int, outputs: int) -> nn.Linear:
    return nn.Linear(inputs, outputs, bias=config.bias)


class Norm(nn.Module):
    """LayerNorm or RMSNorm."""

    def __init__(self, config: BgnmtConfig, bias: bool) -> None:
        super().__init__()
        self.centred, self.epsilon = config.norm_kind == "layer", config.rms_norm_eps
        self.weight = nn.Parameter(torch.ones(config.hidden_size))
        self.bias = nn.Parameter(torch.zeros(config.hidden_size)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        """Normalise each token's state."""
        norm = F.layer_norm if self.centred else F.rms_norm
        x = norm(x, self.weight.shape, self.weight, eps=self.epsilon)
        return x if self.bias is None else x + self.bias


class Attention(nn.Module):
    """Self-attention with a KV cache."""

    def __init__(self, config: BgnmtConfig, index: int) -> None:
        super().__init__()
        self.config, self.index, width = config, index, config.hidden_size
        self.q_proj, self.k_proj = _linear(config, width, width), _linear(config, width, width)
        self.v_proj, self.o_proj = _linear(config, width, width), _linear(config, width, width)
        self.shift = nn.Parameter(torch.zeros(width)) if config.attention == "aligned" else None

    def forward(self, x: Tensor, positions: Tensor, mask: Tensor, cache: Any) -> Tensor:
        """Let each token attend to those that the mask allows."""
        if self.shift is not None:
            x = x + self.shift * F.pad(x, (0, 0, 1, -1)) * (positions > 0)[..., None]
        queries, keys, values = (  # each [B, H, T, d]
            project(x).unflatten(-1, (self.config.num_attention_heads, -1)).transpose(1, 2)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        if self.config.positions == "rotary":
            angles = _angles(positions, keys.shape[-1], self.config.position_base).unsqueeze(1)
            queries, keys = _rotate(queries, angles), _rotate(keys, angles)
        if cache is not None:
            keys, values = cache.update(keys, values, self.index)
        mixed = F.scaled_dot_product_attention(queries, keys, values, mask)
        return self.o_proj(mixed.transpose(1, 2).flatten(2))


class FeedForward(nn.Module):
    """SwiGLU, GELU or ReLU."""

    def __init__(self, config: BgnmtConfig) -> None:
        super().__init__()
        self.activation = config.activation
        if self.activation == "swiglu":
            self.gate_proj = _linear(config, config.hidden_size, config.intermediate_size)
        self.up_proj = _linear(config, config.hidden_size, config.intermediate_size)
        self.down_proj = _linear(config, config.intermediate_size, config.hidden_size)

    def forward(self, x: Tensor) -> Tensor:
        """Widen each token, apply the activation, and narrow it again."""
        if self.activation == "swiglu":
            return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))
        return self.down_proj((F.gelu if self.activation == "gelu" else F.relu)(self.up_proj(x)))


class Layer(nn.Module):
    """Attention and a feed-forward network, each with its norm before or after it."""

    def __init__(self, config: BgnmtConfig, index: int) -> None:
        super().__init__()
        self.norm_first = config.norm == "pre"
        self.self_attn, self.mlp = Attention(config, index), FeedForward(config)
        self.input_layernorm = Norm(config, config.bias)
        self.post_attention_layernorm = Norm(config, config.bias)

    def forward(self, x: Tensor, *context: Any) -> Tensor:
        """`context` is what attention takes beside the states."""
        if self.norm_first:
            x = x + self.self_attn(self.input_layernorm(x), *context)
            return x + self.mlp(self.post_attention_layernorm(x))
        x = self.input_layernorm(x + self.self_attn(x, *context))
        return self.post_attention_layernorm(x + self.mlp(x))


class BgnmtForCausalLM(PreTrainedModel, GenerationMixin):
    """Embeddings, the layers and the output layer, under the names that a Llama gives them."""

    config_class = BgnmtConfig

    def __init__(self, config: BgnmtConfig) -> None:
        super().__init__(config)
        width = config.hidden_size
        self.model: Any = nn.Module()
        self.model.embed_tokens = nn.Embedding(config.vocab_size, width)
        if config.positions == "learned":
            self.model.embed_positions = nn.Embedding(config.max_position_embeddings, width)
        self.model.layers = nn.ModuleList(Layer(config, n) for n in range(config.num_hidden_layers))
        self.model.norm = Norm(config, bias=False) if config.norm == "pre" else nn.Identity()
        self.lm_head = None if config.tied else nn.Linear(width, config.vocab_size, bias=False)
        if config.attention == "aligned":
            self.model.embed_sides = nn.Embedding(2, width)
            self.output_bias = nn.Parameter(torch.zeros(config.vocab_size))
        self.post_init()

    def get_input_embeddings(self) -> nn.Embedding:
        """Return the table of tokens."""
        return self.model.embed_tokens

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        cache: Any = None,
        past_key_values: Any = None,  # what older versions of transformers call the KV cache
        logits_to_keep: int = 0,  # for so many of the last tokens; 0 is all
        **_: Any,
    ) -> CausalLMOutput:
        """Return the logits, and the loss if there are `labels`, which should hide the source."""
        config, cache = self.config, past_key_values if cache is None else cache
        aligned = config.attention == "aligned"
        cache = None if aligned else cache
        cached = 0 if cache is None else cache.get_seq_length()
        keys = torch.arange(cached + input_ids.shape[1], device=input_ids.device)  # [S]
        queries = keys[cached:, None]  # [T, 1]
        real = torch.ones_like(keys)[None] if attention_mask is None else attention_mask
        if real.shape[1:] != keys.shape:
            raise ValueError("The mask does not fit the tokens. Generate with use_cache=False.")
        positions = (real.long().cumsum(-1) - 1).clamp(min=0)[:, cached:]

        visible = (keys <= queries)[None]
        in_source = (input_ids == config.sep_token_id).cumsum(-1) == 0
        if config.attention != "causal" and not cached:
            visible = visible | in_source[:, None, :]
        mask = (visible & real[:, None, :].bool()) | (keys == queries)  # padding sees itself

        x = self.model.embed_tokens(input_ids)
        if aligned:
            positions = positions.where(in_source, (~in_source).cumsum(-1) - 1)
            x = x + self.model.embed_sides((~in_source).long())
        if config.positions == "learned":
            x = x + self.model.embed_positions(positions)
        x = x * config.embedding_scale
        if config.positions == "sinusoidal":
            angles = _angles(positions, config.hidden_size, config.position_base)
            x = x + torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-2).to(x.dtype)
        for number, layer in enumerate(self.model.layers):
            changed = layer(x, positions, mask.unsqueeze(1), cache)
            x = changed if number < config.source_layers else x.where(in_source[..., None], changed)
        x = self.model.norm(x[:, -logits_to_keep:])
        output = (self.lm_head or self.model.embed_tokens).weight
        logits = F.linear(x, output, self.output_bias if aligned else None)
        loss = None
        if labels is not None:
            loss = F.cross_entropy(logits[:, :-1].flatten(0, 1).float(), labels[:, 1:].flatten())
        return CausalLMOutput(loss=loss, logits=logits)


def _angles(positions: Tensor, size: int, base: float) -> Tensor:
    exponents = torch.arange(0, size, 2, device=positions.device) / size
    return positions[..., None] * base**-exponents


def _rotate(x: Tensor, angles: Tensor) -> Tensor:
    first, second = x.chunk(2, dim=-1)
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)
