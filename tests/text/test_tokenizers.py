from collections import Counter

import pytest
from helpers import pairs_of
from hypothesis import given
from hypothesis import strategies as st

from bgnmt.text.cleaning import normalize
from bgnmt.text.tokenizers import SPECIALS, UNK, MorphemeTokenizer, SubwordTokenizer, WordTokenizer

COUNTS = Counter(" ".join(" ".join(pair) for pair in pairs_of("train")).split())
SUBWORD = {kind: SubwordTokenizer.learn(COUNTS, kind, 400) for kind in ("bpe", "unigram")}
SUBWORD["morpheme"] = MorphemeTokenizer.learn(COUNTS, "bpe", 600)


@pytest.mark.parametrize("kind", SUBWORD)
@pytest.mark.parametrize(
    "text", ["№ 5, „кавички“, m², ѝ 🙂 👩‍💻", "a <sep> b </s> <unk> <s><pad><bt>"]
)
def test_subwords_keep_odd_text_and_never_become_markers(kind, text):
    tokens = SUBWORD[kind].encode(normalize(text))
    assert min(tokens) >= len(SPECIALS)
    assert SUBWORD[kind].decode(tokens) == text


@pytest.mark.parametrize("kind", SUBWORD)
@given(st.text().map(normalize))
def test_subwords_round_trip(kind, text):
    assert SUBWORD[kind].decode(SUBWORD[kind].encode(text)) == text


@given(
    st.text().map(normalize).filter(bool)
    | st.just('"It\'s (not) 1,000.5 e-mails" - <unk> said: so?')
)
def test_known_words_round_trip(text):
    tokenizer = WordTokenizer.learn(Counter(text.split()), 1)
    tokens = tokenizer.encode(text)
    assert min(tokens) >= len(SPECIALS)
    assert tokenizer.decode(tokens) == text


def test_the_forms_of_a_word_share_their_stems_tokens():
    forms = [SUBWORD["morpheme"].encode(form) for form in ("книга", "книгата", "книги", "книгите")]
    assert len({tuple(tokens[:-1]) for tokens in forms}) == 1
    assert [SUBWORD["morpheme"].decode(tokens[-1:]) for tokens in forms] == ["а", "ата", "и", "ите"]


def test_the_threshold_counts_a_word_apart_from_its_punctuation():
    tokenizer = WordTokenizer.learn(Counter({"dog": 1, "dog,": 1, "cat": 1}), 2)
    assert tokenizer.pieces[len(SPECIALS) :] == ["dog"]
    assert tokenizer.encode("cat") == [UNK]


def test_unknown_names_and_numbers_come_from_the_source():
    tokenizer = WordTokenizer.learn(Counter("Mr paid euros. днес плати евро.".split()), 1)  # noqa: SIM905
    tokens = tokenizer.encode("Mr X paid Y Z euros.")
    source = "Днес Щерев плати 2750 бързо евро."
    assert tokenizer.decode(tokens, source, "en") == "Mr Shterev paid 2750 euros."
    assert tokenizer.decode(tokens) == "Mr paid euros."


def test_a_byte_piece_cannot_break_a_line():
    tokenizer = SUBWORD["bpe"]
    newline = tokenizer.processor.piece_to_id("<0x0A>")
    assert tokenizer.decode([*tokenizer.encode("a"), newline, *tokenizer.encode("b")]) == "a b"
