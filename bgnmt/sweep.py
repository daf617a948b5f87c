"""Many runs, one table: each variant of a recipe is prepared, trained and scored."""

import logging
import re
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, stdev

from bgnmt import storage
from bgnmt.corpora.inputs import Corpus, Inputs
from bgnmt.corpora.selection import read_valid
from bgnmt.data.prepare import prepare
from bgnmt.errors import UserError
from bgnmt.evaluation.metrics import corpus_scores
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
    """Every setting of each variant."""

    settings: dict[str, Settings]  # by name, in the file's order


class Result(storage.Record):
    """The scores of one run."""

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
    if not path.exists():
        raise UserError(f"There is no sweep file {name}. Shipped are: {', '.join(shipped)}.")
    if not path.is_file():
        raise UserError(f"{name} must be an ordinary file, which a resumed sweep can read again.")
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
        recipe = load_settings(str(own.pop("base", base)))
        settings[variant] = overlay(recipe, shared, own, changes)
        Recipe.resolve(settings[variant])  # a mistake in the last must not wait for the first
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
    """The variants of one sweep, each trained with `seeds` consecutive seeds."""

    out: Path
    variants: Variants
    inputs: Inputs
    test: Corpus
    seeds: int
    deepspeed_config: str | None
    device: str | None

    def __post_init__(self) -> None:
        self.inputs = replace(self.inputs, exclude=[*self.inputs.exclude, *self.test.by_file()])
        self.inputs.refuse_pipes("A sweep reads its text again for each variant")
        settings = self.variants.settings
        self.test_pairs = {  # by variant, since its languages choose a table's columns
            name: read_valid(self.test, Recipe.resolve(settings[name]).data) for name in settings
        }
        text = self.inputs.identity()
        self.fingerprints = {name: fingerprint(repr((text, settings[name]))) for name in settings}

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

    def _folders(self, name: str) -> list[Path]:
        """Return the folder for each seed of a variant."""
        first = self.out / name
        return [first, *(first / f"repeat-{n}" for n in range(2, self.seeds + 1))]

    def _run_variant(self, name: str, stop: StopRequest) -> bool:
        """Do whatever is still to do for one variant. Return whether a signal cut that short."""
        data, settings = self.out / name / "data", self.variants.settings[name]
        log.info(f"Variant {name}")
        settings = prepare(self.inputs, data, name, settings, {}).settings
        for seed, folder in enumerate(self._folders(name), start=settings["train.seed"]):
            # The settings go in as changes too, so that an edited variant is refused, not resumed.
            request = Request(
                data=data,
                run=folder / "run",
                changes=settings | {"train.seed": seed},
                deepspeed_config=self.deepspeed_config,
                device=self.device,
            )
            if stop.made or job.train(request, stop):
                return True
            stored = self._result(name, folder)
            if not stored or stored.model_files != ModelFolder(folder / "run").config.files:
                self._score(name, folder).write(folder / RESULT)
        return False

    def _score(self, name: str, folder: Path) -> Result:
        translator = Translator.load(folder / "run", device=self.device)
        sources, references = map(list, zip(*self.test_pairs[name].pairs, strict=True))
        translations, measures = assess(translator, sources, references)
        (folder / "translations.txt").write_bytes("".join(f"{t}\n" for t in translations).encode())
        model, language = translator.folders[0].config, translator.recipe.data.target
        measures.update(corpus_scores(translations, [references], True, language))
        return Result(
            **measures,
            parameters=model.parameters,
            minutes=Run(folder / "run").seconds() / 60,
            inputs=self.fingerprints[name],
            model_files=model.files,
        )

    def write_summary(self) -> str:
        """Write the table and the plot of the variants that are done, and return the table."""
        while True:
            results = self._results()
            unfinished = [name for name in self.variants.settings if name not in results]
            table = _table(results, unfinished, self.seeds)
            with storage.whole_file(self.out / "results.md") as draft:
                draft.write_text(table + "\n", encoding="utf-8")
            if results:
                with storage.whole_file(self.out / "results.png") as draft:
                    _plot(results, self.seeds, draft)
            if self._results() == results:  # or another job of the array finished meanwhile
                return table

    def _result(self, name: str, folder: Path) -> Result | None:
        result = Result.read(folder / RESULT) if (folder / RESULT).exists() else None
        return result if result and result.inputs == self.fingerprints[name] else None

    def _results(self) -> dict[str, list[Result]]:
        """Return a result for each seed, of the variants that have them all."""
        results = {}
        for name in self.variants.settings:
            found = [result for f in self._folders(name) if (result := self._result(name, f))]
            if len(found) == self.seeds:
                results[name] = found
        return results


def _bleu(runs: list[Result]) -> tuple[float, float]:
    """Return the mean BLEU, and the uncertainty that `_uncertainty` names."""
    scores = [run.bleu for run in runs]
    return fmean(scores), (stdev(scores) if len(runs) > 1 else runs[0].bleu_confidence)


def _uncertainty(seeds: int) -> str:
    if seeds > 1:
        return f"BLEU: the mean of {seeds} seeds, with their standard deviation"
    return "BLEU with its 95% confidence interval"


def _table(results: dict[str, list[Result]], unfinished: list[str], seeds: int) -> str:
    def mean(runs: list[Result], field: str, digits: int = 2) -> str:
        values = [getattr(run, field) for run in runs]
        return "" if None in values else f"{fmean(values):.{digits}f}"

    lines = [
        "| Variant | Parameters | Perplexity | With source | Bits/char | BLEU | chrF | Minutes |",
        "|---|--:|--:|--:|--:|--:|--:|--:|",
    ]
    for name, runs in results.items():
        bleu, spread = _bleu(runs)
        lines.append(
            f"| `{name}` | {runs[0].parameters / 1e6:.2f}M | {mean(runs, 'perplexity')} | "
            f"{mean(runs, 'sequence_perplexity')} | {mean(runs, 'bits_per_character', 3)} | "
            f"{bleu:.2f} ± {spread:.2f} | {mean(runs, 'chrf')} | {mean(runs, 'minutes', 1)} |"
        )
    for signature in {runs[0].signature for runs in results.values()}:
        lines += ["", f"{_uncertainty(seeds)}: `{signature}`"]
    if unfinished:
        lines += ["", f"Not finished: {', '.join(f'`{name}`' for name in unfinished)}"]
    return "\n".join(lines)


def _plot(results: dict[str, list[Result]], seeds: int, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 1.2 + 0.4 * len(results)), layout="constrained")
    axes = figure.subplots()
    means, spreads = zip(*map(_bleu, results.values()), strict=True)
    names = [f"{name} ({runs[0].parameters / 1e6:.1f}M)" for name, runs in results.items()]
    axes.errorbar(means, names, xerr=spreads, fmt="o", capsize=3)
    axes.set(xlabel=_uncertainty(seeds), ylim=(len(results) - 0.5, -0.5))
    axes.grid(axis="x", alpha=0.3)
    figure.savefig(path, format="png", dpi=150)
