"""What a prepared folder, a run or a model holds, as rows of a label and a value."""

from pathlib import Path

from bgnmt.data.manifest import MANIFEST, Manifest
from bgnmt.data.prepared import Prepared
from bgnmt.data.remote import path_or_url
from bgnmt.errors import UserError
from bgnmt.model.folder import CONFIG, ModelFolder
from bgnmt.recipe import Recipe, Settings
from bgnmt.runs.checkpoints import STATE
from bgnmt.runs.run import Run

Rows = list[tuple[str, str]]


def describe(name: Path | str) -> Rows:
    """Describe whatever is in a folder, or the prepared data at a URL."""
    folder = path_or_url(name)
    if not isinstance(folder, Path):
        data = Prepared(folder)
        return describe_data(data.location, data.manifest)
    if (folder / MANIFEST).is_file():
        return describe_data(folder, Manifest.read(folder / MANIFEST))
    if Run(folder).exists:
        return describe_run(Run(folder))
    if (folder / CONFIG).is_file():
        return describe_model(ModelFolder(folder))
    if (folder / STATE).is_file():
        raise UserError(
            f"{folder} is one checkpoint. Inspect its run, or make a model of it with "
            "`bgnmt consolidate RUN --step N --out DIR`."
        )
    raise UserError(f"{folder} holds no prepared data, run or model.")


def stored_settings(folder: Path) -> Settings:
    """Return the settings of prepared data, a run or a model."""
    if (folder / MANIFEST).is_file():
        return Manifest.read(folder / MANIFEST).settings
    return (Run(folder).record() if Run(folder).exists else ModelFolder(folder)).recipe.settings()


def describe_data(folder: Path | str, manifest: Manifest) -> Rows:
    """Describe prepared data: its corpora, what was dropped, and its size."""
    recipe = Recipe.resolve(manifest.settings)
    fill = manifest.tokens / (manifest.rows * recipe.data.context)
    rows = [("Prepared data", f"{folder}, {_direction(recipe)}, recipe {manifest.recipe_name}")]
    for corpus in manifest.corpora:
        notes = f", weight {corpus.weight:g}" if corpus.weight != 1 else ""
        if corpus.back_translated:
            notes += ", back-translated"
        rows.append(("Corpus", f"{corpus.name}: kept {corpus.kept:,} of {corpus.read:,}{notes}"))
    rows += [("Dropped", f"{count:,} {reason}") for reason, count in manifest.dropped.items()]
    return [
        *rows,
        ("An epoch", f"{manifest.pairs:,} pairs, {manifest.tokens:,} tokens"),
        ("Rows", f"{manifest.rows:,} in an epoch, {fill:.1%} full"),
        ("Shards", f"{len(manifest.shards)}; differently drawn copies: {len(manifest.copies)}"),
        ("Vocabulary", f"{manifest.vocab_size:,} {recipe.tokenizer.kind} tokens"),
        *(("Validation", f"{valid.name}: {valid.pairs:,} pairs") for valid in manifest.valid),
        ("Checksum", manifest.checksum[:12]),
    ]


def describe_run(run: Run) -> Rows:
    """Describe a run: its progress, and its best model if it has one."""
    record, steps = run.record(), run.checkpoints.steps()
    data = record.data_path or "the synthetic sample"
    rows = [
        ("Run", f"{run.folder}, {_direction(record.recipe)}, recipe {record.recipe_name}"),
        ("Data", f"{data}, checksum {record.data_checksum[:12]}"),
        ("Checkpoints", ", ".join(map(str, steps)) or "none yet"),
        ("Versions", ", ".join(f"{name} {version}" for name, version in record.versions.items())),
    ]
    if state := run.checkpoints.newest_whole():
        status = "finished" if record.finished(state) else "unfinished"
        minutes = f"{state.seconds / 60:.1f} minutes"
        rows.append(("Progress", f"step {state.step:,} of {record.steps:,}, {status}, {minutes}"))
    return rows + (describe_model(ModelFolder(run.model)) if run.model.exists() else [])


def describe_model(model: ModelFolder) -> Rows:
    """Describe a model: its shape, and where its weights come from."""
    shape, origin = model.recipe.model, model.config.origin
    kind = f"{shape.attention} decoder" if shape.architecture == "decoder" else shape.architecture
    scores = ", ".join(f"{name} {value:.2f}" for name, value in origin.validation.items())
    note = " (synthetic sample)" if origin.synthetic else ""
    return [
        ("Model", f"{model.path}, {_direction(model.recipe)}, recipe {origin.recipe_name}"),
        ("Shape", f"{kind}, {shape.layers} layers of width {shape.width}"),
        ("Parameters", f"{model.config.parameters:,}"),
        ("Vocabulary", f"{model.tokenizer.size:,} {model.recipe.tokenizer.kind} tokens"),
        ("Weights", f"step {origin.step:,}, {origin.weights}"),
        ("Validation", (scores or "not scored") + note),
    ]


def _direction(recipe: Recipe) -> str:
    return ", ".join(" to ".join(pair) for pair in recipe.data.directions)
