"""Describing a subword tokenizer to Hugging Face's `tokenizers` library."""

from typing import Any

from bgnmt.text.cleaning import INVISIBLE
from bgnmt.text.morphemes import BOUNDARY, ENDINGS
from bgnmt.text.tokenizers import BOS, EOS, SEP, SPECIALS, UNK, SubwordTokenizer

SPACE = "\u2581"
FIRST_STAND_IN = 0x10FF00  # private characters, which stand for the endings of `morpheme`


def tokenizer_json(tokenizer: SubwordTokenizer, kind: str, target: str) -> dict[str, Any]:
    """Return tokenizer.json. It makes a sentence into the prompt for the language `target`."""
    normalizers = [
        _replace(f"[{INVISIBLE}]", ""),
        {"type": "NFC"},
        _replace(rf"[\s{SPACE}]+", " "),
        {"type": "Strip", "strip_left": True, "strip_right": True},
    ]
    decoders = [_replace(SPACE, " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    pieces = list(tokenizer.pieces)
    if kind == "morpheme":  # an ending becomes one character, which no merge touches or splits
        for number, ending in enumerate(sorted(ENDINGS, key=len, reverse=True)):
            stand_in = chr(FIRST_STAND_IN + number)
            pieces[tokenizer.ids[BOUNDARY + ending]] = stand_in
            normalizers.append(
                _replace(rf"(?<=[А-я]{{3}}){ending}(?![\p{{L}}\p{{N}}_\p{{Co}}])", stand_in)
            )
            decoders.insert(0, _replace(stand_in, ending))
    markers = pieces[: len(SPECIALS) + len(tokenizer.tags)]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)

    def part(kind: str, name: str) -> dict[str, Any]:
        return {kind: {"id": name, "type_id": 0}}

    prompt = [part("SpecialToken", pieces[token]) for token in [BOS, *tokenizer.tag(target)]]
    prompt += [part("Sequence", "A"), part("SpecialToken", pieces[SEP])]
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": token, "content": piece, "special": True, **flags}
            for token, piece in enumerate(markers)
        ],
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {
            "type": "Sequence",
            "pretokenizers": [
                {"type": "Metaspace", "replacement": SPACE, "prepend_scheme": "always"},
                {  # so that a literal <sep> is text. No learned piece has a letter after its <
                    "type": "Split",
                    "pattern": {"Regex": "(?<=<|</)[a-z0-9]"},
                    "behavior": "MergedWithNext",
                    "invert": False,
                },
            ],
        },
        "model": _unigram(tokenizer) if kind == "unigram" else _bpe(pieces),
        "post_processor": {
            "type": "TemplateProcessing",
            "single": prompt,
            "pair": [*prompt, part("Sequence", "B"), part("SpecialToken", pieces[EOS])],
            "special_tokens": {
                piece: {"id": piece, "ids": [token], "tokens": [piece]}
                for token, piece in enumerate(markers)
            },
        },
        "decoder": {"type": "Sequence", "decoders": decoders},
    }


def _bpe(pieces: list[str]) -> dict[str, Any]:
    ids = {piece: token for token, piece in enumerate(pieces)}
    # SentencePiece keeps no merges, but lists its pieces in the order in which they are merged.
    merges = [
        [piece[:cut], piece[cut:]]
        for piece in pieces
        for cut in range(1, len(piece))
        if piece[:cut] in ids and piece[cut:] in ids
    ]
    return {"type": "BPE", "byte_fallback": True, "vocab": ids, "merges": merges}


def _unigram(tokenizer: SubwordTokenizer) -> dict[str, Any]:
    scores = tokenizer.processor.get_score(list(range(tokenizer.size)))
    vocab = list(zip(tokenizer.pieces, scores, strict=True))
    return {"type": "Unigram", "byte_fallback": True, "unk_id": UNK, "vocab": vocab}


def _replace(pattern: str, content: str) -> dict[str, Any]:
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}
