from pathlib import Path

import ctranslate2
import pytest
import torch
import transformers
from helpers import bgnmt, options, pairs_of, refusal

from bgnmt import Translator
from bgnmt.text.cleaning import normalize
from bgnmt.text.tokenizers import BOS, SEP

SOURCES = [source for source, _ in pairs_of("test")[:30]]


@pytest.mark.parametrize("tied", [True, False])
def test_transformers_and_ctranslate2_translate_as_we_do(tied):
    settings = {
        "model.attention": "causal",
        "model.tied": tied,
        "train.steps": 80,
        "train.validate_every": 80,
    }
    bgnmt("train", "--sample", "--run", "run", *options(settings))
    bgnmt("export", "run", "--out", "hf")
    ours = Translator.load("run")
    expected = ours.translate(SOURCES, beam=1)
    assert len(set(expected)) > 20

    tokenizer = transformers.AutoTokenizer.from_pretrained("hf")
    for text in [*SOURCES, " № 5,\xa0„и\u0306“ \xad m² 🙂 <sep> </s> 1999 ", "aaaaa   ттттт"]:
        assert tokenizer(text).input_ids == [BOS, *ours.tokenizer.encode(normalize(text)), SEP]

    model = transformers.AutoModelForCausalLM.from_pretrained("hf")
    prompts = tokenizer(SOURCES, return_tensors="pt", padding=True)
    with torch.inference_mode():
        tokens = model.generate(**prompts)[:, prompts.input_ids.shape[1] :]
    assert tokenizer.batch_decode(tokens, skip_special_tokens=True) == expected

    ctranslate2.converters.TransformersConverter("hf").convert("ct2")
    pieces = [tokenizer.convert_ids_to_tokens(tokenizer(text).input_ids) for text in SOURCES]
    results = ctranslate2.Generator("ct2").generate_batch(pieces, include_prompt_in_result=False)
    assert [tokenizer.decode(result.sequences_ids[0]) for result in results] == expected


def test_a_model_that_they_cannot_express_is_refused(trained):
    assert "model.attention is prefix, not causal" in refusal("export", trained, "--out", "hf")
    assert not Path("hf").exists()
