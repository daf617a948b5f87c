"""Normalising text, and judging which pairs are worth learning from."""

import hashlib
import re
import unicodedata

from bgnmt.recipe import DataSettings

# Control characters, soft hyphens, zero-width spaces, direction marks and byte order marks.
# The zero-width joiners stay: emoji and some scripts are spelt with them.
INVISIBLE = "\0-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff"
_INVISIBLE = re.compile(f"\x1b\\[[0-9;]*m|[{INVISIBLE}]")  # and a terminal's colour codes
_WORD = re.compile(r"\w+")

LOPSIDED_SLACK = 10  # characters, since the lengths of very short sentences vary freely
MAX_CHARACTERS_PER_TOKEN = 32


def normalize(text: str) -> str:
    """Compose letters, drop invisible characters, and make each run of white space one space."""
    if not text.isprintable():
        text = _INVISIBLE.sub("", text)
    # SentencePiece writes a space as U+2581, and could not tell the two apart.
    return " ".join(unicodedata.normalize("NFC", text).replace("\u2581", " ").split())


def fingerprint(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


def sentence_key(text: str) -> int:
    """Return a number shared by normalised sentences that differ only in case and punctuation."""
    return fingerprint("".join(_WORD.findall(text.lower())) or text)


def flaw(source: str, target: str, same_key: bool, settings: DataSettings) -> str | None:
    """Return the reason to drop a normalised pair, if there is one."""
    shorter, longer = sorted((len(source), len(target)))
    if not shorter:
        return "empty"
    if longer > MAX_CHARACTERS_PER_TOKEN * settings.context:
        return "too long"
    if settings.filter and same_key:
        return "untranslated"
    if settings.filter and longer > settings.max_length_ratio * shorter + LOPSIDED_SLACK:
        return "lopsided"
    return None
