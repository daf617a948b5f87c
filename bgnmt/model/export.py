"""Writing a model as a stock Hugging Face Llama, which CTranslate2 can convert in turn."""

import json
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor

from bgnmt import storage
from bgnmt.errors import UserError
from bgnmt.model.attention import POSITION_BASE
from bgnmt.model.folder import ModelFolder
from bgnmt.model.layers import NORM_EPSILON
from bgnmt.model.transformer import Transformer, blocks_of
from bgnmt.recipe import differences
from bgnmt.text.cleaning import INVISIBLE
from bgnmt.text.tokenizers import BOS, EOS, PAD, SEP, SPECIALS, TAG, UNK, SubwordTokenizer

LLAMA = {
    "tokenizer.kind": "bpe",
    "model.architecture": "decoder",
    "model.attention": "causal",
    "model.activation": "swiglu",
    "model.norm": "pre",
    "model.norm_kind": "rms",
    "model.positions": "rotary",
    "model.bias": False,
}
LLAMA_NAMES = {
    "qkv": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "out": ["self_attn.o_proj"],
    "up": ["mlp.gate_proj", "mlp.up_proj"],
    "down": ["mlp.down_proj"],
    "gains": ["input_layernorm", "post_attention_layernorm"],
}
TOKEN_IDS = {"bos_token_id": BOS, "eos_token_id": EOS, "pad_token_id": PAD}
SPACE = "\u2581"


def export(folder: ModelFolder, out: Path) -> None:
    if difference := differences(folder.recipe.settings(), LLAMA, LLAMA):
        raise UserError(
            f"{folder.path} cannot be exported: a stock Llama would compute something else, as "
            f"{difference}. Train the recipe `portable`, or `small` with --set "
            "model.attention=causal."
        )
    assert isinstance(folder.tokenizer, SubwordTokenizer)
    storage.check_replaceable(out)
    model = Transformer.from_weights(folder.recipe, folder.weights())
    files = {
        "config.json": _config(model),
        "generation_config.json": {
            **TOKEN_IDS,
            "max_length": model.context,
            "suppress_tokens": [PAD, BOS, SEP, TAG],
        },
        "tokenizer.json": _tokenizer(folder.tokenizer),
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
    with storage.whole_folder(out) as draft:
        save_file(_weights(model), draft / "model.safetensors", metadata={"format": "pt"})
        for name, content in files.items():
            (draft / name).write_text(json.dumps(content, ensure_ascii=False, indent=1), "utf-8")


def _config(model: Transformer) -> dict[str, Any]:
    settings = model.settings
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": len(model.embedding),
        "hidden_size": settings.width,
        "intermediate_size": settings.feed_forward,
        "num_hidden_layers": settings.layers,
        "num_attention_heads": settings.heads,
        "num_key_value_heads": settings.heads,
        "max_position_embeddings": model.context,
        "rms_norm_eps": NORM_EPSILON,
        "rope_theta": POSITION_BASE,
        "tie_word_embeddings": settings.tied,
        "dtype": "float32",
        **TOKEN_IDS,
    }


def _weights(model: Transformer) -> dict[str, Tensor]:
    # A Llama does not scale its embeddings. So the matrix takes the scale, and where the output
    # shares that matrix, the last norm's gain undoes it.
    scale = model.settings.width**0.5 if model.settings.scale_embeddings else 1.0
    weights = {
        "model.embed_tokens.weight": model.embedding * scale,
        "model.norm.weight": model.decoder.final_gain / (scale if model.settings.tied else 1.0),
    }
    if not model.settings.tied:
        weights["lm_head.weight"] = model.output
    layers = [(block, n) for block in blocks_of(model) for n in range(block.depth)]
    for number, (block, n) in enumerate(layers):
        for ours, stacked in block.weights().items():
            for theirs, weight in zip(LLAMA_NAMES[ours], stacked[n], strict=True):
                weights[f"model.layers.{number}.{theirs}.weight"] = weight.clone()
    return weights


def _tokenizer(tokenizer: SubwordTokenizer) -> dict[str, Any]:
    """Describe the pieces to the `tokenizers` library, which then wraps text in BOS and SEP."""
    ids = {tokenizer.processor.id_to_piece(token): token for token in range(tokenizer.size)}
    # SentencePiece keeps no merges, but lists its pieces in the order in which they are merged.
    merges = [
        [piece[:cut], piece[cut:]]
        for piece in ids
        for cut in range(1, len(piece))
        if piece[:cut] in ids and piece[cut:] in ids
    ]

    def replace(kind: str, pattern: str, content: str) -> dict[str, Any]:
        return {"type": "Replace", "pattern": {kind: pattern}, "content": content}

    def part(kind: str, name: str) -> dict[str, Any]:
        return {kind: {"id": name, "type_id": 0}}

    prompt = [part("SpecialToken", "<s>"), part("Sequence", "A"), part("SpecialToken", "<sep>")]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {
        "version": "1.0",
        "added_tokens": [{"id": ids[s], "content": s, "special": True, **flags} for s in SPECIALS],
        "normalizer": {
            "type": "Sequence",
            "normalizers": [
                replace("Regex", f"[{INVISIBLE}]", ""),
                {"type": "NFC"},
                replace("Regex", rf"[\s{SPACE}]+", " "),
                {"type": "Strip", "strip_left": True, "strip_right": True},
            ],
        },
        "pre_tokenizer": {"type": "Metaspace", "replacement": SPACE, "prepend_scheme": "always"},
        "model": {"type": "BPE", "byte_fallback": True, "vocab": ids, "merges": merges},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": prompt,
            "pair": [*prompt, part("Sequence", "B"), part("SpecialToken", "</s>")],
            "special_tokens": {s: {"id": s, "ids": [ids[s]], "tokens": [s]} for s in SPECIALS},
        },
        "decoder": {
            "type": "Sequence",
            "decoders": [
                replace("String", SPACE, " "),
                {"type": "ByteFallback"},
                {"type": "Fuse"},
                {"type": "Strip", "content": " ", "start": 1, "stop": 0},
            ],
        },
    }
