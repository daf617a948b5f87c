"""`prepare`: parallel text in, a prepared-data folder out."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bgnmt import storage
from bgnmt.corpora.sample import write_sample
from bgnmt.corpora.selection import SOURCE_KEY, Corpus, Selection, select_pairs
from bgnmt.data.encoding import ShardWriter, count_words
from bgnmt.data.manifest import MANIFEST, SEEN, VALID, CorpusCounts, Manifest
from bgnmt.errors import UserError
from bgnmt.recipe import Recipe, Settings, overlay
from bgnmt.text.reading import TextFile
from bgnmt.text.tokenizers import Tokenizer, learn_tokenizer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Texts:
    """The text that a user hands to `prepare`."""

    train: Sequence[Corpus]
    valid: Corpus | None = None
    exclude: Sequence[TextFile] = ()
    arguments: list[str] = field(default_factory=list)  # the options that named it, for messages
    synthetic: bool = False

    def identity(self) -> list[object]:
        """Return what changes with the text and its use, but not when its files move."""

        def checksums(files: Sequence[TextFile]) -> list[str]:
            return [storage.checksum(file.path) for file in files if file.path]

        corpora = filter(None, [*self.train, self.valid])
        described = [(checksums(c.files), c.columns, c.weight, c.back_translated) for c in corpora]
        return [*described, checksums(self.exclude)]


def prepare(
    texts: Texts,
    out: Path,
    recipe_name: str,
    base: Settings,
    changes: Settings,
    tokenizer: Tokenizer | None = None,
    overwrite: bool = False,
) -> Manifest:
    """Write `out`, with a tokenizer learned from the text unless one is given."""
    settings = overlay(base, changes)
    recipe = Recipe.resolve(settings)
    origin: Settings = {
        "recipe_name": recipe_name,
        "settings": settings,
        "changes": changes,
        "arguments": texts.arguments,
    }
    storage.recover(out)
    old = Manifest.read(out / MANIFEST) if (out / MANIFEST).is_file() else None

    def refuse_foreign_files() -> None:
        storage.check_replaceable(out, [MANIFEST, *old.files] if old else [])

    if not old or overwrite:
        refuse_foreign_files()
    with storage.scratch_folder(out) as scratch:
        selection = select_pairs(texts.train, texts.valid, texts.exclude, recipe.data, scratch)
        _refuse_empty(selection)
        input_checksum = _input_checksum(selection, texts, recipe, tokenizer)
        if old and old.input_checksum == input_checksum and _is_intact(out, old):
            log.info(f"{out} already holds this data: nothing to do.")
            manifest = old.model_copy(update=origin)
            if manifest.settings != old.settings:
                log.info("`bgnmt train` will now default to the settings given here.")
                manifest.write(out / MANIFEST)
            return manifest
        if old and old.input_checksum != input_checksum and not overwrite:
            raise UserError(
                f"{out} holds data prepared from other text or with other settings. Choose "
                "another --out, or replace it with --overwrite."
            )

        if tokenizer is None:
            counts = count_words(selection, recipe.tokenizer)
            log.info(f"Learning a {recipe.tokenizer.kind} vocabulary.")
            tokenizer = learn_tokenizer(counts, recipe.tokenizer)
            del counts
        with storage.whole_folder(out) as draft:
            corpora = _read_counts(texts.train, selection)
            writer = ShardWriter(texts.train, tokenizer, recipe.data, scratch, draft)
            shards, tokens = writer.write(selection)
            _refuse_empty(selection)
            for chunk in selection.chunks:
                corpora[chunk.corpus].kept += int(chunk.keep.sum())
            tokenizer.save(draft)
            _write_valid_and_seen(selection, draft)
            manifest = Manifest(
                **origin,
                synthetic=texts.synthetic,
                input_checksum=input_checksum,
                corpora=corpora,
                dropped=dict(sorted(selection.dropped.items())),
                valid_pairs=len(selection.valid),
                pairs=sum(corpus.kept * corpus.weight for corpus in corpora),
                tokens=tokens,
                vocab_size=tokenizer.size,
                shards=shards,
                files=storage.checksums(draft),
            )
            manifest.write(draft / MANIFEST)
            refuse_foreign_files()
    return manifest


def prepare_sample(folder: Path, recipe_name: str, base: Settings, changes: Settings) -> Path:
    """Prepare the built-in sample under `folder`, and return where the data is."""
    data = Recipe.resolve(overlay(base, changes)).data
    if {data.source, data.target} != {"bg", "en"}:
        raise UserError("The built-in sample is in bg and en. Give --data for other languages.")
    write_sample(folder / "text")
    train, dev = (
        Corpus(
            tuple(TextFile(folder / f"text/{split}.{side}") for side in (data.source, data.target))
        )
        for split in ("train", "dev")
    )
    prepare(Texts([train], dev, synthetic=True), folder / "data", recipe_name, base, changes)
    return folder / "data"


def _input_checksum(
    selection: Selection, texts: Texts, recipe: Recipe, tokenizer: Tokenizer | None
) -> str:
    roles = [(corpus.weight, corpus.back_translated) for corpus in texts.train]
    tables = recipe.model_dump_json(include={"tokenizer", "data"})
    described = f"{selection.checksum()} {roles} {tables}".encode()
    return hashlib.sha256(described + (tokenizer.stored if tokenizer else b"")).hexdigest()


def _is_intact(folder: Path, manifest: Manifest) -> bool:
    try:
        storage.verify(folder, manifest.files)
    except UserError as error:
        log.warning(f"{error} Preparing the data again.")
        return False
    return True


def _refuse_empty(selection: Selection) -> None:
    if not selection.pairs:
        reasons = ", ".join(f"{count} {reason}" for reason, count in selection.dropped.items())
        raise UserError(f"No pair is left to train on. Dropped: {reasons}.")


def _read_counts(corpora: Sequence[Corpus], selection: Selection) -> list[CorpusCounts]:
    counts = [
        CorpusCounts(name=str(corpus), weight=corpus.weight, back_translated=corpus.back_translated)
        for corpus in corpora
    ]
    for chunk in selection.chunks:
        counts[chunk.corpus].read += len(chunk.keys) + chunk.dropped.total()
    return counts


def _write_valid_and_seen(selection: Selection, folder: Path) -> None:
    for side, name in enumerate(VALID):
        lines = (pair[side].replace("\r", " ") + "\n" for pair in selection.valid)
        (folder / name).write_bytes("".join(lines).encode())
    seen = [chunk.keys[chunk.keep, SOURCE_KEY] for chunk in selection.chunks]
    np.save(folder / SEEN, np.sort(np.concatenate(seen)))
