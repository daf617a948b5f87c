"""Normalising text, and noticing what does not belong in it."""

import hashlib
import re
import unicodedata
from collections.abc import Sequence

# Control characters, soft hyphens, zero-width spaces, direction marks and byte order marks.
# The zero-width joiners stay: emoji and some scripts are spelt with them.
INVISIBLE = "\0-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff"
_INVISIBLE = re.compile(f"\x1b\\[[0-9;]*m|[{INVISIBLE}]")  # and a terminal's colour codes
_WORD = re.compile(r"\w+")
_ESCAPE = re.compile(r"&(?:quot|apos|amp|lt|gt|#\d+);|@-@|@@ ")

_NOTE_LENGTH = 120
_SPEAKER_NOTE = re.compile(
    r"""
      \((?P<tag_alone>[A-Z]{2})\)[ ]                   # (DE)
    | [^.!?]*[.,]?[ ]?[-–][ ]?\([A-Z]{2}\)[ ]          # rapporteur. - (DE)
    | (?=[a-zа-я]|[\w -]{0,20}(?:President|Member)\b)  # in writing. -, Member of the Commission. -
      [^.!?]+\w\.[ ][-–][ ]
    """,
    re.VERBOSE,
)
_DASH = re.compile(r"(?:^|[.,)] ?)[-–—]|[-–—] ?\(")


def normalize(text: str) -> str:
    """Compose letters, drop invisible characters, and make each run of white space one space."""
    if not text.isprintable():
        text = _INVISIBLE.sub("", text)
    # SentencePiece writes a space as U+2581, and could not tell the two apart.
    return " ".join(unicodedata.normalize("NFC", text).replace("\u2581", " ").split())


def fingerprint(text: str) -> int:
    """Return a 64-bit hash that is the same in every process."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


def sentence_key(text: str) -> int:
    """Return a number shared by normalised sentences that differ only in case and punctuation."""
    return fingerprint("".join(_WORD.findall(text.lower())) or text)


def tokenized_notice(lines: Sequence[str], name: str) -> str | None:
    """Return a line for the user if the text has been through a tokenizer such as Moses's."""
    sample = [line[-1000:].rstrip() for line in lines[:1000]]
    spaced = sum(line.endswith(" .") for line in sample)
    escapes = [match[0] for line in sample if (match := _ESCAPE.search(line))]
    if spaced >= max(3, len(sample) / 4):
        sign = "is tokenised, with a space before its full stops"
    elif len(escapes) >= max(3, len(sample) / 100):
        sign = f'holds escapes, such as "{escapes[0]}"'
    else:
        return None
    return (
        f"The text of {name} {sign}. bgnmt expects text as people write it: a model learns to read "
        "and write this form, and BLEU on it is not comparable with BLEU on plain text."
    )


def without_speaker_note(source: str, target: str) -> str:
    """Return the target without an opening such as "in writing. - (DE)" that the source lacks.

    Parliamentary records add these to some languages only. A model would learn to invent them.
    """
    opening = target[:_NOTE_LENGTH]
    if ("- " in opening or ") " in opening) and (note := _SPEAKER_NOTE.match(opening)):
        if note["tag_alone"]:
            in_source = ")" in source[:10] or note["tag_alone"] in source[:_NOTE_LENGTH]
        else:
            in_source = source[:1].islower() or bool(_DASH.search(source[:_NOTE_LENGTH]))
        if not in_source:
            return target[note.end() :]
    return target
