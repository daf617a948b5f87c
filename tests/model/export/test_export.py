import re
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import ctranslate2
import pytest
import torch
import transformers
from helpers import bgnmt, pairs_of, random_model

from bgnmt import UserError
from bgnmt.decoding.scoring import score_pairs
from bgnmt.model.export import export
from bgnmt.model.folder import ModelFolder
from bgnmt.text.cleaning import normalize
from bgnmt.text.slots import SLOTS
from bgnmt.text.tokenizers import BOS, EOS, SEP, learn_tokenizer

SOURCES = [source for source, _ in pairs_of("test")[:30]]
ODD_TEXTS = [
    " № 5,\xa0„и\u0306“ \xad m² 🙂 <sep> </s> <2en> <0x41> 1999 ",
    "aaaaa   книгата-книги ①а",
]
WORDS = Counter(word for pair in pairs_of("train")[:300] for word in " ".join(pair).split())


@pytest.fixture(autouse=True)
def own_code_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "m"))


@pytest.fixture
def random_folder(trained):
    """Make the likeness of a model folder, with random weights in any shape."""

    def make(shape, changes):
        changes = {"tokenizer.kind": "bpe", "tokenizer.vocab_size": 500} | changes
        _, recipe = random_model(shape, changes=changes)
        targets = [target for _, target in recipe.data.directions]
        tokenizer = learn_tokenizer(WORDS, recipe.tokenizer, targets, list(SLOTS))
        model, _ = random_model(shape, tokenizer.size, changes)
        config = ModelFolder(trained).config.model_copy(update={"recipe": recipe})
        folder = SimpleNamespace(path=shape, recipe=recipe, config=config, tokenizer=tokenizer)
        folder.weights = model.state_dict
        return model.eval(), folder

    return make


def load(kind):
    return kind.from_pretrained("hf", trust_remote_code=True)


def test_the_model_cards_program_translates_as_we_do(trained, translator, monkeypatch):
    assert translator.recipe.model.attention == "aligned"
    bgnmt("export", trained, "--out", "hf")
    card = Path("hf/README.md").read_text()
    assert card.startswith('---\nlanguage: ["bg", "en"]') and "synthetic sample" in card
    assert f"| step {translator.folders[0].config.origin.step}," in card
    monkeypatch.chdir("hf")
    names = {}
    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], names)
    assert names["translate"](SOURCES) == translator.translate(SOURCES, beam=1, raw=True)


@pytest.mark.parametrize(
    ("shape", "changes"),
    [
        ("aligned", {}),
        ("aligned", {"model.positions": "learned", "model.norm": "post", "model.tied": False}),
        ("prefix", {}),
        (
            "prefix",
            {"model.positions": "sinusoidal", "model.activation": "relu", "model.bias": True},
        ),
        ("reference", {}),
        ("causal", {}),
        ("causal", {"model.tied": False}),
    ],
)
@torch.inference_mode()
def test_every_decoder_gives_our_probabilities_in_a_padded_batch(random_folder, shape, changes):
    ours, folder = random_folder(shape, changes)
    export(folder, Path("hf"))
    assert Path("hf/modeling_bgnmt.py").exists() == (shape != "causal")
    model = load(transformers.AutoModelForCausalLM)
    prompts = load(transformers.AutoTokenizer)(
        ["Да", SOURCES[0]], return_tensors="pt", padding=True
    )
    steps = {"max_new_tokens": 6, "min_new_tokens": 6, "forced_eos_token_id": EOS}
    found = model.generate(**prompts, **steps, output_logits=True, return_dict_in_generate=True)
    log_p = model.compute_transition_scores(found.sequences, found.logits, normalize_logits=True)
    pairs = [tokens[tokens.index(BOS) :] for tokens in found.sequences.tolist()]
    expected = [score.log_probability for score in score_pairs([ours], pairs)]
    assert log_p.sum(-1).tolist() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("kind", ["bpe", "unigram", "morpheme"])
def test_every_subword_tokenizer_gives_our_tokens(random_folder, kind):
    _, folder = random_folder("causal", {"tokenizer.kind": kind, "data.both_directions": True})
    export(folder, Path("hf"), to="bg")
    theirs, ours = load(transformers.AutoTokenizer), folder.tokenizer
    for text in SOURCES + ODD_TEXTS:
        tokens = theirs(text).input_ids
        assert tokens == [BOS, ours.tags["bg"], *ours.encode(normalize(text)), SEP]
        assert theirs.decode(tokens, skip_special_tokens=True) == normalize(text)


@torch.inference_mode()
def test_ctranslate2_converts_a_portable_model(random_folder):
    ours, folder = random_folder("causal", {})
    export(folder, Path("hf"))
    ctranslate2.converters.TransformersConverter("hf").convert("ct2")
    pair = load(transformers.AutoTokenizer)(*pairs_of("test")[0]).input_ids
    (theirs,) = ctranslate2.Generator("ct2").score_batch(
        [[folder.tokenizer.pieces[t] for t in pair]]
    )
    (score,) = score_pairs([ours], [pair])
    assert sum(theirs.log_probs[-score.tokens :]) == pytest.approx(score.log_probability, abs=1e-2)


@pytest.mark.parametrize(
    ("shape", "changes", "to"),
    [
        ("encoder-decoder", {}, None),
        ("prefix", {"tokenizer.kind": "word"}, None),
        ("prefix", {}, "de"),
    ],
)
def test_what_cannot_be_exported_is_refused(random_folder, shape, changes, to):
    with pytest.raises(UserError, match=r"cannot be exported|nothing to de"):
        export(random_folder(shape, changes)[1], Path("hf"), to)
    assert not Path("hf").exists()
