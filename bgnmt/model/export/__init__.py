"""Writing a model as a folder that Hugging Face's `transformers` loads.

A model that a stock Llama can express becomes one, and CTranslate2 can convert it in turn. Any
other decoder takes its code along, in modeling_bgnmt.py.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import jinja2
from safetensors.torch import save_file
from torch import Tensor

from bgnmt import storage
from bgnmt.errors import UserError
from bgnmt.model.attention import POSITION_BASE
from bgnmt.model.export.tokenizer import tokenizer_json
from bgnmt.model.folder import ModelFolder
from bgnmt.model.layers import NORM_EPSILON, SHIFT_SCALE
from bgnmt.model.transformer import Transformer, blocks_of
from bgnmt.recipe import as_toml
from bgnmt.text.tokenizers import BOS, EOS, PAD, SEP, SPECIALS, TAG, UNK, SubwordTokenizer

LLAMA = {
    "attention": "causal",
    "activation": "swiglu",
    "norm": "pre",
    "norm_kind": "rms",
    "positions": "rotary",
    "bias": False,
}
LLAMA_NAMES = {
    "qkv": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "out": ["self_attn.o_proj"],
    "up": ["mlp.gate_proj", "mlp.up_proj"],
    "down": ["mlp.down_proj"],
    "gains": ["input_layernorm", "post_attention_layernorm"],
}
TOKEN_IDS = {"bos_token_id": BOS, "eos_token_id": EOS, "pad_token_id": PAD}
CODE = Path(__file__).with_name("modeling_bgnmt.py")


def export(folder: ModelFolder, out: Path, to: str | None = None) -> None:
    """Write the folder `out`. Its prompts ask for the language `to`, by default the first."""
    recipe, tokenizer = folder.recipe, folder.tokenizer
    if recipe.model.architecture != "decoder" or not isinstance(tokenizer, SubwordTokenizer):
        raise UserError(
            f"{folder.path} cannot be exported, as it has an encoder or whole words for tokens. "
            "Only decoders with subword tokens can, such as those of `small` and `default`."
        )
    to = to or recipe.data.target
    if not (sources := [source for source, target in recipe.data.directions if target == to]):
        known = ", ".join(" to ".join(pair) for pair in recipe.data.directions)
        raise UserError(f"This model translates {known}, and nothing to {to}.")
    storage.check_replaceable(out)
    model = Transformer.from_weights(recipe, folder.weights())
    is_llama = recipe.model.model_dump(include=set(LLAMA)) == LLAMA
    files = {
        "config.json": _config(model, is_llama),
        "generation_config.json": {
            **TOKEN_IDS,
            "max_length": model.context,
            "use_cache": not recipe.model.aligned,
            "suppress_tokens": [PAD, BOS, SEP, TAG],
        },
        "tokenizer.json": tokenizer_json(tokenizer, recipe.tokenizer.kind, to),
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            **{name.removesuffix("_id"): SPECIALS[token] for name, token in TOKEN_IDS.items()},
            "unk_token": SPECIALS[UNK],
            "model_input_names": ["input_ids", "attention_mask"],
            "model_max_length": model.context,
            "padding_side": "left",
            "split_special_tokens": True,  # a literal <sep> is ordinary text
            "clean_up_tokenization_spaces": False,
        },
    }
    card = jinja2.Template(CODE.with_name("card.md").read_text("utf-8"), trim_blocks=True).render(
        model=folder.config,
        sources=sources,
        to=to,
        is_llama=is_llama,
        toml=as_toml(recipe.settings()),
    )
    with storage.whole_folder(out) as draft:
        save_file(_weights(model, is_llama), draft / "model.safetensors", {"format": "pt"})
        for name, content in files.items():
            (draft / name).write_text(json.dumps(content, ensure_ascii=False, indent=1), "utf-8")
        (draft / "README.md").write_text(card + "\n", "utf-8")
        if not is_llama:
            shutil.copyfile(CODE, draft / CODE.name)


def _config(model: Transformer, is_llama: bool) -> dict[str, Any]:
    settings = model.settings
    shape = {
        "vocab_size": len(model.embedding),
        "hidden_size": settings.width,
        "intermediate_size": settings.feed_forward,
        "num_hidden_layers": settings.layers,
        "num_attention_heads": settings.heads,
        "num_key_value_heads": settings.heads,
        "max_position_embeddings": model.context,
        "rms_norm_eps": NORM_EPSILON,
        "dtype": "float32",
        **TOKEN_IDS,
    }
    if is_llama:
        return shape | {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "rope_theta": POSITION_BASE,
            "tie_word_embeddings": settings.tied,
        }
    return shape | {
        "architectures": ["BgnmtForCausalLM"],
        "model_type": "bgnmt",
        "auto_map": {
            "AutoConfig": f"{CODE.stem}.BgnmtConfig",
            "AutoModelForCausalLM": f"{CODE.stem}.BgnmtForCausalLM",
        },
        "position_base": POSITION_BASE,
        "embedding_scale": _embedding_scale(model),
        "sep_token_id": SEP,
        "source_layers": settings.source_layers,
        "tie_word_embeddings": False,  # the code ties them itself
        **settings.model_dump(include={*LLAMA, "tied"}),
    }


def _embedding_scale(model: Transformer) -> float:
    return model.settings.width**0.5 if model.settings.scale_embeddings else 1.0


def _weights(model: Transformer, is_llama: bool) -> dict[str, Tensor]:
    # A Llama does not scale its embeddings. So the matrix takes the scale, and where the output
    # shares that matrix, the last norm's gain undoes it.
    settings, scale = model.settings, _embedding_scale(model) if is_llama else 1.0
    weights = {"model.embed_tokens.weight": model.embedding * scale}
    if model.position_embedding is not None:
        weights["model.embed_positions.weight"] = model.position_embedding
    if settings.norm == "pre":
        weights["model.norm.weight"] = model.decoder.final_gain / (scale if settings.tied else 1.0)
    if not settings.tied:
        weights["lm_head.weight"] = model.output
    if model.side_embedding is not None and model.output_bias is not None:
        weights |= {
            "model.embed_sides.weight": model.side_embedding,
            "output_bias": model.output_bias,
        }
    names = (
        LLAMA_NAMES if settings.activation == "swiglu" else LLAMA_NAMES | {"up": ["mlp.up_proj"]}
    )
    layers = [(block, n) for block in blocks_of(model) for n in range(block.depth)]
    for number, (block, n) in enumerate(layers):
        stacked, bias_start = block.weights(), 0
        if settings.aligned:
            weights[f"model.layers.{number}.self_attn.shift"] = SHIFT_SCALE * stacked["shifts"][n]
        for ours, theirs in names.items():  # in the order in which a layer's biases are stored
            for name, weight in zip(theirs, stacked[ours][n], strict=True):
                weights[f"model.layers.{number}.{name}.weight"] = weight.clone()
                if settings.bias:
                    bias = stacked["biases"][n, bias_start : bias_start + len(weight)]
                    weights[f"model.layers.{number}.{name}.bias"] = bias.clone()
                    bias_start += len(weight)
    return weights
