"""Measure how a Bulgarian-English model copes with what people really write.

    python tools/benchmark_robustness.py MODEL --test test.bg test.en --news news.bg news.en

`--test` is of the model's own domain, and `--news` is not. `--raw` shows the model without slots,
recasing and further attempts. The sentences, items and terms below are model-written.
"""

import argparse
import re
import time
from itertools import cycle
from pathlib import Path

import sacrebleu

from bgnmt import Translator
from bgnmt.evaluation.faults import find_faults
from bgnmt.model.memory import reuse_freed_memory
from bgnmt.text.english import english_plural
from bgnmt.text.noise import unpunctuated
from bgnmt.text.reading import TextFile

CHANGED_LINES = 1000
FRAMES = [
    "Повече сведения ще намерите в {} от утре.",
    "Комисията започна разследване срещу {}.",
    "{} не отговаря на изискванията на закона.",
    "Вчера получихме писмо от {}, но не сме отговорили.",
    "Гражданите трябва да знаят, че {} е важен източник.",
    "Моля, използвайте {} за всички въпроси",
    "Според {} цените ще се повишат през следващата година.",
]
ITEMS = """
    https://example.com/docs?page=2 http://www.example.org/a_b www.example.bg https://пример.бг/път
    ftp://example.net/x.zip ivan.petrov@example.bg info@example.com a+b@mail.example.org
    press-office@example.eu @ivan_p 🙂 🎉 👍🏽 🇧🇬 👩‍💻 %s %1$s %(name)s %d {count} {0}
    {{user}} ${HOME} /etc/hosts `make`
    Microsoft Google Apple Siemens Volkswagen IKEA Nestlé Samsung Netflix Airbus
    YouTube iPhone PayPal Lufthansa Huawei Wikipedia Linux Toyota Coca-Cola McDonald's
""".split()  # noqa: SIM905
# A term, its forms, and a translation that a model would not choose by itself.
TERMS = [
    ("доклад", "доклад(ът|а|и|ите)?", "dossier"),
    ("гражданин", "граждан(ин|ина|инът|и|ите)", "denizen"),
    ("пазар", "пазар(ът|а|и|ите)?", "marketplace"),
    ("криза", "криз(а|ата|и|ите)", "slump"),
    ("мярка", "м(ярка|ярката|ерки|ерките)", "remedy"),
    ("споразумение", "споразумени(е|ето|я|ята)", "accord"),
    ("околна среда", "околна(та)? среда", "biosphere"),
    ("работно място", "работн(о|ото) място|работни(те)? места", "vacancy"),
    ("правителство", "правителств(о|ото|а|ата)", "cabinet"),
    ("потребител", "потребител(ят|я|и|ите)?", "end user"),
    ("проблем", "проблем(ът|а|и|ите)?", "snag"),
    ("бюджет", "бюджет(ът|а|и|ите)?", "purse"),
]


def read(paths: list[Path]) -> list[list[str]]:
    return [list(TextFile(path).lines()) for path in paths]


def bleu(texts: list[str], references: list[str], lowercase: bool = False) -> float:
    return sacrebleu.corpus_bleu(texts, [references[: len(texts)]], lowercase=lowercase).score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--test", type=Path, nargs=2)
    parser.add_argument("--news", type=Path, nargs=2)
    parser.add_argument("--raw", action="store_true")
    args = parser.parse_args()
    reuse_freed_memory()
    translator = Translator.load(args.model)

    def translate(lines: list[str], glossary: dict[str, str] | None = None) -> list[str]:
        return [t.text for (t,) in translator.n_best(lines, 1, raw=args.raw, glossary=glossary)]

    def row(name: str, value: str) -> None:
        print(f"| {name} | {value} |", flush=True)

    texts = translate([frame.format(item) for frame, item in zip(cycle(FRAMES), ITEMS)])
    kept = sum(text.count(item) == 1 for item, text in zip(ITEMS, texts, strict=True))
    row("Addresses, emoji, placeholders and Latin-script names kept", f"{kept} of {len(ITEMS)}")

    if args.news:
        sources, references = read(args.news)
        texts = translate(sources)
        for name, fault in find_faults(sources, texts, references, ("bg", "en")).items():
            row(f"News lines with {name.replace('_', ' ')}", f"{len(fault.lines)} of {fault.of}")
        pairs = zip(sources, texts, strict=True)
        invented = sum("in writing" in text and "писмен" not in source for source, text in pairs)
        row('News lines that invent "in writing"', str(invented))
        row("News BLEU", f"{bleu(texts, references):.1f}")

    if args.test:
        sources, references = read(args.test)
        start = time.process_time()
        texts = translate(sources)
        row("Test BLEU", f"{bleu(texts, references):.1f}")
        row("CPU seconds for the test set", f"{time.process_time() - start:.0f}")
        sources, texts = sources[:CHANGED_LINES], texts[:CHANGED_LINES]
        capitals = translate([source.upper() for source in sources])
        lost = bleu(texts, references, lowercase=True) - bleu(capitals, references, lowercase=True)
        row("BLEU lost to ALL CAPS, ignoring case", f"{lost:.1f}")
        careless = translate(list(map(unpunctuated, sources)))
        lost = bleu(texts, references) - bleu(careless, references)
        row("BLEU lost to lower case without punctuation", f"{lost:.1f}")

        wanted = {
            source: terms
            for source in sources
            if (terms := [t for _, forms, t in TERMS if re.search(rf"(?i)\b({forms})\b", source)])
        }
        glossary = None if args.raw else {term: target for term, _, target in TERMS}
        used = [
            term in text.lower() or english_plural(term) in text.lower()
            for terms, text in zip(wanted.values(), translate(list(wanted), glossary), strict=True)
            for term in terms
        ]
        row("Glossary terms used", f"{sum(used)} of {len(used)}")


if __name__ == "__main__":
    main()
