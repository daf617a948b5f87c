"""Measure how often a sentence splitter misses an end, and how often it cuts a sentence.

    python tools/benchmark_sentences.py MODEL test.bg test.en [more.bg more.en ...]

Each line that ends in a stop is joined to the next, which makes a true end. A cut within a line is
false if the line's translation is one sentence, and the cut follows a number, one letter, or a
word that the text mostly writes with a stop.

`--peer` adds an installed library, with Punkt trained on `--punkt-text`. `--other FILE` adds the
`split_sentences` of another version's module.
"""

import argparse
import re
import runpy
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from importlib import import_module
from itertools import accumulate, pairwise
from pathlib import Path

from bgnmt.model.folder import ModelFolder
from bgnmt.text.casing import Casing
from bgnmt.text.cleaning import normalize
from bgnmt.text.reading import TextFile
from bgnmt.text.sentences import split_sentences

Splitter = Callable[[str], list[str]]

ENDS_IN_STOP = re.compile(r"""[.!?…。！？]["'”“»)]*$""")
INNER_STOP = re.compile(r"""[.!?…;:。！？]["'”’»)]* \W*[A-Z\d]""")


def read(path: Path) -> list[str]:
    return [normalize(line) for line in TextFile(path).lines()]


def peer(name: str, language: str, punkt_text: Path | None) -> Splitter:
    if name == "pysbd":
        return import_module("pysbd").Segmenter(language=language).segment
    if name == "sentencex":
        return partial(import_module("sentencex").segment, language)
    assert punkt_text, "Punkt needs --punkt-text"
    return import_module("nltk").PunktSentenceTokenizer("\n".join(read(punkt_text))).tokenize


def finds_end(split: Splitter, first: str, second: str) -> bool:
    def size(text: str) -> int:
        return len(re.findall(r"\w", text))

    return size(first) in accumulate(map(size, split(f"{first} {second}")[:-1]))


def abbreviations(lines: list[str]) -> set[str]:
    """Return the short words that mostly have a stop, also where they do not end a line."""
    counts = Counter(re.findall(r"\w+\.?(?=.)", "\n".join(lines)))
    return {w for w in counts if w[-1] == "." and len(w) < 7 and counts[w] > counts[w[:-1]]}


def cuts_falsely(split: Splitter, line: str, short_words: set[str]) -> bool:
    last_words = [re.findall(r"\w*\.?", part.rstrip(" )"))[-2] for part in split(line)[:-1]]
    return any(word in short_words or re.fullmatch(r"(\d+|\w)\.", word) for word in last_words)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--peer", action="append", choices=["pysbd", "sentencex", "punkt"])
    parser.add_argument("--punkt-text", type=Path)
    parser.add_argument("--other")
    parser.add_argument("--show", action="store_true", help="print bgnmt's errors")
    args = parser.parse_args()

    folder = ModelFolder(args.model)
    language, casing = folder.recipe.data.source, Casing(folder.tokenizer)
    splitters = {"bgnmt": partial(split_sentences, language=language, casing=casing)} | {
        name: peer(name, language, args.punkt_text) for name in args.peer or []
    }
    if args.other:
        splitters["other"] = runpy.run_path(args.other)["split_sentences"]

    print(
        "| Text | Splitter | Ends missed | Lines cut falsely | CPU seconds |\n|---|---|--:|--:|--:|"
    )
    for source, target in zip(args.files[::2], args.files[1::2], strict=True):
        lines = read(source)
        short_words = abbreviations(lines)
        joined = [(a, b) for a, b in pairwise(lines) if ENDS_IN_STOP.search(a) and b]
        single = [s for s, t in zip(lines, read(target), strict=True) if not INNER_STOP.search(t)]
        for name, split in splitters.items():
            start = time.process_time()
            missed = [pair for pair in joined if not finds_end(split, *pair)]
            cut = [line for line in single if cuts_falsely(split, line, short_words)]
            print(
                f"| {source.name} | {name} | {len(missed):,} of {len(joined):,} "
                f"| {len(cut):,} of {len(single):,} | {time.process_time() - start:.1f} |"
            )
            if args.show and name == "bgnmt":
                print(*(f"missed: {a[-70:]} | {b[:30]}" for a, b in missed), sep="\n")
                for parts in map(split, cut):
                    print(f"cut: {parts[0][-70:]} | {parts[1][:30]}")


if __name__ == "__main__":
    main()
