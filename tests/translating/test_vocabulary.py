from helpers import pairs_of

from bgnmt import Translator
from bgnmt.decoding.choosing import TOP_GROUP
from bgnmt.translating.vocabulary import latin_tokens


def test_an_english_translation_needs_no_cyrillic_tokens(translator):
    tokenizer = translator.tokenizer
    tokens = latin_tokens(tokenizer)
    assert tokens == sorted(tokens) and len(tokens) < tokenizer.size
    assert len(tokens) % TOP_GROUP == 0
    english = " ".join(target for _, target in pairs_of("test")) + " ① № café 5%"
    assert set(tokenizer.encode(english)) <= set(tokens)


def test_int8_translates_as_fp32_does(trained, translator):
    sources = [source for source, _ in pairs_of("test")[:20]]
    assert Translator.load(trained, precision="int8").translate(sources) == translator.translate(
        sources
    )
