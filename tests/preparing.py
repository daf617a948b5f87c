"""What the tests of reading and preparing corpora share. The sentences here are model-written."""

import csv
import io
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
from helpers import (
    bgnmt,
    pairs_of,
    sample_corpus,
    write_corpus,
)

from bgnmt.corpora.formats import read_pairs
from bgnmt.data.packing import split_pairs
from bgnmt.data.prepared import Prepared
from bgnmt.text.reading import TextFile
from bgnmt.text.tokenizers import PAD, SEP

PAIRS = [*pairs_of("train")[:60], ('Той каза "да" на своя народ.', 'He said "yes" to his people.')]
PAIRS += [('"Само цитат."', '"Only a quotation."')]
BG, EN = ("".join(pair[side] + "\n" for pair in PAIRS) for side in (0, 1))
WORDS = ["--set", "tokenizer.kind=word", "--set", "tokenizer.min_count=1", "--set", "data.noise=0"]
WORDS += ["--set", "data.slots=false"]
QUICK = ["--set", "tokenizer.kind=word", "--set", "data.noise=0", "--set", "data.slots=false"]
SENTENCES = {
    "en": "The teacher bought a book yesterday, because the children wanted to read something new.",
    "de": "Der Lehrer hat gestern ein Buch gekauft, weil die Kinder etwas Neues lesen wollten.",
    "fr": "Le professeur a acheté un livre hier, parce que les enfants voulaient lire autre chose.",
    "sr": "Учитељ је јуче купио књигу, јер су деца желела да прочитају нешто ново.",
    "zh": "老师昨天买了一本书，因为孩子们想读新书。",
    "ja": "子供たちが新しいものを読みたがったので、先生は昨日本を買いました。",
    "hi": "शिक्षक ने कल एक किताब खरीदी, क्योंकि बच्चे कुछ नया पढ़ना चाहते थे।",
}


def lines_in(language):
    """Return 40 different lines, from a few words to a whole sentence."""
    text = SENTENCES[language]
    return [f"{text[: round(len(text) * (1 - n / 80))]} {n}" for n in range(40)]


def read(name, content, languages=("bg", "en"), columns=None):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return list(read_pairs([TextFile(Path(name))], languages, columns))


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def prepare(*arguments, out="out"):
    bgnmt("prepare", *arguments, "--out", out, *WORDS)
    return Prepared(Path(out))


def prepare_clean():
    """Prepare `PAIRS` from clean.bg and clean.en into clean-out, and return the manifest."""
    return prepare("--train", *write_corpus("clean", PAIRS), out="clean-out").manifest


def subwords(pairs, *arguments, out="out"):
    corpus = ["--train", *write_corpus("a", pairs), "--valid", *sample_corpus("v", 2, "dev")]
    bgnmt("prepare", *corpus, "--recipe", "tiny", "--out", out, *arguments)
    return Prepared(Path(out))


def examples_by_copy(data):
    """Return each copy's examples, as the tokens of the source and of the target."""
    shards, copies = iter(data.manifest.shards), []
    for count in data.manifest.copies:
        parts = [data.read_blocks(s, range(s.blocks)) for s in islice(shards, count)]
        examples = [pair[pair != PAD].tolist() for pair in split_pairs(np.concatenate(parts))]
        copies.append([(e[1 : e.index(SEP)], e[e.index(SEP) + 1 : -1]) for e in examples])
    return copies


def pairs_by_copy(data):
    return [
        Counter(tuple(map(data.tokenizer.decode, example)) for example in examples)
        for examples in examples_by_copy(data)
    ]


def training_pairs(data):
    (pairs,) = pairs_by_copy(data)
    return pairs
