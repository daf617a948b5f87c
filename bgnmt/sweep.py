"""Many runs, one table: each variant of a recipe is prepared, trained and scored."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

from bgnmt import storage
from bgnmt.corpora.inputs import Inputs
from bgnmt.data.prepare import prepare
from bgnmt.errors import UserError
from bgnmt.evaluation.metrics import Lines, corpus_scores
from bgnmt.evaluation.models import assess
from bgnmt.model.folder import ModelFolder
from bgnmt.recipe import Recipe, Settings, flatten, load_settings, overlay, read_toml
from bgnmt.runs.run import Run
from bgnmt.text.cleaning import fingerprint
from bgnmt.training import job
from bgnmt.training.request import Request, requeued
from bgnmt.training.signals import StopRequest
from bgnmt.translating.translator import Translator

log = logging.getLogger(__name__)

SHIPPED = Path(__file__).parent / "sweeps"
RESULT = "result.json"
PLAN = "sweep.json"


class Variants(storage.Record):
    settings: dict[str, Settings]  # by name, in the file's order


class Result(storage.Record):
    parameters: int
    perplexity: float | None = None
    sequence_perplexity: float | None = None
    bits_per_character: float | None = None
    bleu: float
    bleu_confidence: float
    chrf: float
    signature: str
    minutes: float
    inputs: int  # a fingerprint of the settings and the text; it counts only while they hold
    model_files: dict[str, str]


def read_variants(name: str, changes: Settings) -> Variants:
    """Read a sweep file, or a shipped one by name. `changes` apply to every variant."""
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.toml"))}
    path = shipped.get(name, Path(name))
    if not path.is_file():
        raise UserError(f"There is no sweep file {name}. Shipped are: {', '.join(shipped)}.")
    shared = read_toml(path)
    variants = shared.pop("variants", None)
    if not variants or not isinstance(variants, dict):
        raise UserError(f"{path} needs a [variants] table, with a table of settings for each name.")
    shared, settings = flatten(shared), {}
    base = shared.pop("base", "default")
    for variant, table in variants.items():
        if not re.fullmatch(r"\w[\w.+-]*", variant) or not isinstance(table, dict):
            raise UserError(f"{path}: {variant} must be a table, named in letters, digits and -.")
        own = flatten(table)
        layered = load_settings(str(own.pop("base", base)))
        for layer in (shared, own, changes):
            layered = overlay(layered, layer)
        Recipe.resolve(layered)  # a mistake in the last variant must not wait for the first
        settings[variant] = layered
    return Variants(settings=settings)


def open_folder(out: Path, name: str, changes: Settings) -> Variants:
    """Store a sweep's variants in its folder. A requeued job keeps those that it began with."""
    try:
        storage.refuse_foreign_files(out, [PLAN])
    except UserError:
        if not (out / PLAN).exists():  # asked second, since the jobs of an array start together
            raise
    if requeued() and (out / PLAN).exists():
        return Variants.read(out / PLAN)
    variants = read_variants(name, changes)
    variants.write(out / PLAN)
    return variants


@dataclass
class Sweep:
    out: Path
    variants: Variants
    texts: Inputs
    test: tuple[Lines, Lines]
    deepspeed_config: str | None
    device: str | None

    def __post_init__(self) -> None:
        text = fingerprint(repr((self.texts.identity(), self.test)))
        self.inputs = {
            name: fingerprint(repr((text, settings)))
            for name, settings in self.variants.settings.items()
        }

    def run(self, only: int | None, stop: StopRequest) -> tuple[bool, list[str]]:
        """Run all variants, or the `only`th. Return whether a signal came, and which failed."""
        names = list(self.variants.settings)
        failed: list[str] = []
        if only and only > len(names):
            raise UserError(f"There is no variant {only}: the sweep has {len(names)}.")
        for name in [names[only - 1]] if only else names:
            try:
                if self._run_variant(name, stop):
                    return True, failed
            except UserError as error:  # one variant that collapses must not cost the others
                log.warning(
                    f"Variant {name} failed. {error}\n(In a sweep, delete {self.out / name} to "
                    "start a variant afresh.)"
                )
                failed.append(name)
        return False, failed

    def _run_variant(self, name: str, stop: StopRequest) -> bool:
        """Do whatever is still to do for one variant. Return whether a signal cut that short."""
        folder, settings = self.out / name, self.variants.settings[name]
        log.info(f"Variant {name}")
        prepare(self.texts, folder / "data", name, settings, {})
        # The settings go in as changes too, so that an edited variant is refused, not resumed.
        request = Request(
            data=folder / "data",
            run=folder / "run",
            changes=settings,
            deepspeed_config=self.deepspeed_config,
            device=self.device,
        )
        if stop.made or job.train(request, stop):
            return True

        stored = self._results().get(name)
        if not stored or stored.model_files != ModelFolder(folder / "run").config.files:
            self._score(name).write(folder / RESULT)
        return False

    def _score(self, name: str) -> Result:
        folder = self.out / name
        translator = Translator.load(folder / "run", device=self.device)
        translations, measures = assess(translator, *self.test)
        (folder / "translations.txt").write_bytes("".join(f"{t}\n" for t in translations).encode())
        model = translator.folders[0].config
        measures.update(corpus_scores(translations, [self.test[1]], confidence=True))
        return Result(
            **measures,
            parameters=model.parameters,
            minutes=Run(folder / "run").state().seconds / 60,
            inputs=self.inputs[name],
            model_files=model.files,
        )

    def write_summary(self) -> str:
        """Write the table and the plot of the variants that are done, and return the table."""
        while True:
            results = self._results()
            table = _table(
                results, [name for name in self.variants.settings if name not in results]
            )
            with storage.whole_file(self.out / "results.md") as draft:
                draft.write_text(table + "\n", encoding="utf-8")
            if results:
                with storage.whole_file(self.out / "results.png") as draft:
                    _plot(results, draft)
            if self._results() == results:  # or another job of the array finished meanwhile
                return table

    def _results(self) -> dict[str, Result]:
        paths = {name: self.out / name / RESULT for name in self.variants.settings}
        stored = {name: Result.read(path) for name, path in paths.items() if path.exists()}
        return {name: r for name, r in stored.items() if r.inputs == self.inputs[name]}


def _table(results: dict[str, Result], unfinished: list[str]) -> str:
    def number(value: float | None, digits: int = 2) -> str:
        return "" if value is None else f"{value:.{digits}f}"

    lines = [
        "| Variant | Parameters | Perplexity | With source | Bits/char | BLEU | chrF | Minutes |",
        "|---|--:|--:|--:|--:|--:|--:|--:|",
    ]
    lines += [
        f"| `{name}` | {r.parameters / 1e6:.2f}M | {number(r.perplexity)} | "
        f"{number(r.sequence_perplexity)} | {number(r.bits_per_character, 3)} | "
        f"{r.bleu:.2f} ± {r.bleu_confidence:.2f} | {r.chrf:.2f} | {r.minutes:.1f} |"
        for name, r in results.items()
    ]
    for signature in {result.signature for result in results.values()}:
        lines += ["", f"BLEU with its 95% confidence interval: `{signature}`"]
    if unfinished:
        lines += ["", f"Not finished: {', '.join(f'`{name}`' for name in unfinished)}"]
    return "\n".join(lines)


def _plot(results: dict[str, Result], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 1.2 + 0.4 * len(results)), layout="constrained")
    axes = figure.subplots()
    axes.errorbar(
        [result.bleu for result in results.values()],
        [f"{name} ({result.parameters / 1e6:.1f}M)" for name, result in results.items()],
        xerr=[result.bleu_confidence for result in results.values()],
        fmt="o",
        capsize=3,
    )
    axes.set(xlabel="BLEU, with its 95% confidence interval", ylim=(len(results) - 0.5, -0.5))
    axes.grid(axis="x", alpha=0.3)
    figure.savefig(path, format="png", dpi=150)
