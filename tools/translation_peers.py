"""Running CTranslate2 and transformers on an exported model, for benchmark_translation.py."""

from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from bgnmt.decoding.search import length_limit
from bgnmt.recipe import ModelSettings

System = Callable[[list[str], int], list[str]]  # lines and a beam, to translations
Generate = Callable[[list[list[int]], int, int], Any]  # prompts, a beam and a limit, to tokens

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BATCHES = {"cpu": [32, 128], "cuda": [256, 1024]}[DEVICE]
SAME_WEIGHTS, ENCODER_DECODER = "CTranslate2", "CTranslate2, encoder-decoder"
COMPUTE_TYPES = {"fp32": "float32", "bf16": "bfloat16", "int8": "int8"}


def peer_systems(name: str, exported: Path, precision: str, length_ratio: float) -> list[System]:
    """Return a peer at each batch size. `length_ratio` is a translation's tokens per prompt's."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(exported)
    if name == "transformers":
        generate = _transformers(exported, tokenizer, precision)
    elif name == SAME_WEIGHTS:
        generate = _generator(exported, tokenizer, precision)
    else:
        generate = _encoder_decoder(exported, tokenizer, precision, length_ratio)
    return [_in_batches(generate, tokenizer, size) for size in BATCHES]


def convert(exported: Path, shape: ModelSettings, pieces: list[str]) -> None:
    """Write the model for CTranslate2, and a random encoder-decoder with as many parameters."""
    from ctranslate2.converters import TransformersConverter
    from ctranslate2.specs import TransformerSpec

    TransformersConverter(str(exported)).convert(str(exported / "ct2"))

    width, rng = shape.width, np.random.default_rng(0)
    inner = round((3 * shape.feed_forward / 2 - width) / 64) * 64

    def fill(linear: Any, outputs: int, inputs: int) -> None:
        linear.weight = rng.normal(0, inputs**-0.5, (outputs, inputs)).astype(np.float32)

    def fill_norm(norm: Any) -> None:
        norm.gamma, norm.beta = np.ones(width, np.float32), np.zeros(width, np.float32)

    spec = TransformerSpec.from_config(shape.layers // 2, shape.heads)
    for table in (spec.encoder.embeddings[0], spec.decoder.embeddings, spec.decoder.projection):
        fill(table, len(pieces), width)
    for stack in (spec.encoder, spec.decoder):
        fill_norm(stack.layer_norm)
        for layer in stack.layer:
            attentions = [(layer.self_attention, [3, 1])]
            if stack is spec.decoder:
                attentions.append((layer.attention, [1, 2, 1]))
            for attention, counts in attentions:
                fill_norm(attention.layer_norm)
                for linear, count in zip(attention.linear, counts, strict=True):
                    fill(linear, count * width, width)
            fill_norm(layer.ffn.layer_norm)
            fill(layer.ffn.linear_0, inner, width)
            fill(layer.ffn.linear_1, width, inner)
    spec.register_source_vocabulary(pieces)
    spec.register_target_vocabulary(pieces)
    spec.validate()
    (exported / "ct2-encoder-decoder").mkdir()
    spec.save(str(exported / "ct2-encoder-decoder"))


def _in_batches(generate: Generate, tokenizer: Any, size: int) -> System:
    """Sort by length, and give each batch the length limit that bgnmt would."""

    def system(lines: list[str], beam: int) -> list[str]:
        ids, translations = tokenizer(lines).input_ids, [""] * len(lines)
        order = sorted(range(len(lines)), key=lambda n: len(ids[n]))
        for start in range(0, len(order), size):
            batch = order[start : start + size]
            limit = length_limit(len(ids[batch[-1]]) - 1, tokenizer.model_max_length)
            tokens = generate([ids[n] for n in batch], beam, limit)
            texts = tokenizer.batch_decode(tokens, skip_special_tokens=True)
            for n, text in zip(batch, texts, strict=True):
                translations[n] = text
        return translations

    return system


def _options(precision: str) -> dict[str, Any]:
    return {"compute_type": COMPUTE_TYPES[precision], "intra_threads": torch.get_num_threads()}


def _generator(exported: Path, tokenizer: Any, precision: str) -> Generate:
    import ctranslate2

    generator = ctranslate2.Generator(str(exported / "ct2"), DEVICE, **_options(precision))

    def generate(ids: list[list[int]], beam: int, limit: int) -> Any:
        prompts = list(map(tokenizer.convert_ids_to_tokens, ids))
        results = generator.generate_batch(
            prompts, beam_size=beam, max_length=limit, include_prompt_in_result=False
        )
        return [result.sequences_ids[0] for result in results]

    return generate


def _encoder_decoder(exported: Path, tokenizer: Any, precision: str, ratio: float) -> Generate:
    """Its weights are random, so it is made to write as many tokens as a translation has."""
    import ctranslate2

    folder = str(exported / "ct2-encoder-decoder")
    translator = ctranslate2.Translator(folder, DEVICE, **_options(precision))

    def generate(ids: list[list[int]], beam: int, _limit: int) -> Any:
        length = round(ratio * fmean(map(len, ids)))
        results = translator.translate_batch(
            list(map(tokenizer.convert_ids_to_tokens, ids)),
            beam_size=beam,
            min_decoding_length=length,
            max_decoding_length=length,
        )
        return [tokenizer.convert_tokens_to_ids(result.hypotheses[0]) for result in results]

    return generate


def _transformers(exported: Path, tokenizer: Any, precision: str) -> Generate:
    import transformers

    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    model = transformers.AutoModelForCausalLM.from_pretrained(exported, dtype=dtype).to(DEVICE)

    def generate(ids: list[list[int]], beam: int, limit: int) -> Any:
        prompts = tokenizer.pad({"input_ids": ids}, return_tensors="pt").to(DEVICE)
        tokens = model.generate(**prompts, num_beams=beam, max_new_tokens=limit, max_length=None)
        return tokens[:, prompts.input_ids.shape[1] :]

    return generate
