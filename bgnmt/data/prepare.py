"""`prepare`: parallel text in, a prepared-data folder out."""

import hashlib
import logging
from pathlib import Path
from typing import IO

import numpy as np

from bgnmt import storage
from bgnmt.corpora.chunks import SOURCE_KEY, TARGET_KEY
from bgnmt.corpora.inputs import Corpus, Inputs
from bgnmt.corpora.sample import write_sample
from bgnmt.corpora.selection import Selection, select_pairs
from bgnmt.data.encoding import ShardWriter, count_copies, count_words, epoch_size
from bgnmt.data.manifest import MANIFEST, SEEN, VALID, CorpusCounts, Manifest, ValidSet
from bgnmt.errors import UserError
from bgnmt.recipe import DataSettings, Recipe, Settings, overlay
from bgnmt.text.reading import TextFile
from bgnmt.text.slots import SLOTS, has_slots
from bgnmt.text.tokenizers import Tokenizer, learn_tokenizer

log = logging.getLogger(__name__)


def prepare(
    inputs: Inputs,
    out: Path,
    recipe_name: str,
    base: Settings,
    changes: Settings,
    tokenizer: Tokenizer | None = None,
    overwrite: bool = False,
    dropped: IO[bytes] | None = None,
) -> Manifest:
    """Write `out`, with a tokenizer learned from the text unless one is given.

    `dropped` gets a list of the pairs that are left out.
    """
    settings = with_language_pairs(overlay(base, changes), inputs)
    recipe = Recipe.resolve(settings)
    _check_request(inputs, recipe, tokenizer)
    origin: Settings = {
        "recipe_name": recipe_name,
        "settings": settings,
        "changes": changes,
        "inputs": inputs,
    }
    storage.recover(out)
    old = Manifest.read(out / MANIFEST) if (out / MANIFEST).is_file() else None
    ours = [MANIFEST, *old.files] if old else []
    if not old or overwrite:
        storage.check_replaceable(out, ours)
    with storage.scratch_folder(out) as scratch:
        selection = select_pairs(inputs, recipe.data, scratch)
        _refuse_empty(selection)
        copies = count_copies(selection, settings)
        input_checksum = _input_checksum(selection, recipe, copies, tokenizer)
        if old and old.input_checksum == input_checksum and not dropped and _is_intact(out, old):
            log.info(f"{out} already holds this data: nothing to do.")
            manifest = old.model_copy(update=origin)
            if manifest.settings != old.settings:
                log.info("`bgnmt train` will now default to the settings given here.")
                manifest.write(out / MANIFEST)
            return manifest
        if old and old.input_checksum != input_checksum and not overwrite:
            raise UserError(
                f"{out} holds data prepared from other text, with other settings or by an older "
                "bgnmt. Choose another --out, or replace it with --overwrite."
            )

        for corpus in inputs.train:
            if (share := corpus.weight * copies) < 1:
                log.warning(f"At so low a weight, only {share:.1%} of {corpus} is ever seen.")
        tokenizer = tokenizer or _learn_tokenizer(selection, recipe)
        if recipe.data.slots and not has_slots(tokenizer):
            log.info("This vocabulary has no slots, so the model will not learn to copy with them.")
        with storage.whole_folder(out) as draft:
            writer = ShardWriter(inputs.train, tokenizer, recipe.data, copies, scratch, draft)
            written = writer.write(selection)
            _refuse_empty(selection)
            if dropped:
                selection.list_dropped(dropped)
            tokenizer.save(draft)
            valid = _write_valid(selection, draft, held_out=not inputs.valid)
            sources = [SOURCE_KEY, TARGET_KEY] if recipe.data.both_directions else [SOURCE_KEY]
            np.save(draft / SEEN, np.sort(selection.keys[:, sources][selection.keep], axis=None))
            manifest = Manifest(
                **origin,
                **written._asdict(),
                input_checksum=input_checksum,
                corpora=_corpus_counts(selection),
                dropped=selection.dropped(),
                valid=valid,
                pairs=round(epoch_size(selection)[0]),
                vocab_size=tokenizer.size,
                files=storage.checksums(draft),
            )
            manifest.write(draft / MANIFEST)
            storage.check_replaceable(out, ours)
    return manifest


def prepare_sample(folder: Path, recipe_name: str, base: Settings, changes: Settings) -> Path:
    """Prepare the built-in sample under `folder`, and return where the data is."""
    data = Recipe.resolve(overlay(base, changes)).data
    languages = data.source, data.target
    if set(languages) != {"bg", "en"}:
        raise UserError("The built-in sample is in bg and en. Give --data for other languages.")
    write_sample(folder / "text")
    train, dev = (
        Corpus(tuple(TextFile(folder / f"text/{split}.{code}") for code in languages))
        for split in ("train", "dev")
    )
    prepare(Inputs([train], [dev], synthetic=True), folder / "data", recipe_name, base, changes)
    return folder / "data"


def with_language_pairs(settings: Settings, inputs: Inputs) -> Settings:
    """Add the corpora's own language pairs to data.other_pairs, so that a model knows them."""
    data = Recipe.resolve(settings).data
    pairs = dict.fromkeys(data.language_pairs + [c.language_pair(data) for c in inputs.train])
    return settings | {"data.other_pairs": " ".join(map(":".join, list(pairs)[1:]))}


def _check_request(inputs: Inputs, recipe: Recipe, tokenizer: Tokenizer | None) -> None:
    data = recipe.data
    if data.bpe_dropout and recipe.tokenizer.kind == "word":
        raise UserError("data.bpe_dropout needs pieces to split, and tokenizer.kind=word has none.")
    for corpus in inputs.valid:
        if (languages := corpus.language_pair(data)) not in data.directions:
            raise UserError(f"No corpus goes from {' to '.join(languages)}, as {corpus} does.")
    if tokenizer is None:
        taught = {corpus.language_pair(data) for corpus in inputs.train}
        if missing := [pair for pair in data.language_pairs if pair not in taught]:
            raise UserError(
                f"No corpus goes from {' to '.join(missing[0])}. Set data.source and data.target "
                "to the languages of one."
            )
    elif any(t not in (tokenizer.tags or [data.target]) for t in _target_languages(data)):
        raise UserError(
            f"{inputs.tokenizer_from} was not trained for all of these target languages: "
            f"{', '.join(_target_languages(data))}. Fine-tuning cannot add one; train a new model."
        )


def _target_languages(data: DataSettings) -> list[str]:
    return list(dict.fromkeys(target for _, target in data.directions))


def _learn_tokenizer(selection: Selection, recipe: Recipe) -> Tokenizer:
    counts = count_words(selection, recipe.tokenizer)
    log.info(f"Learning a {recipe.tokenizer.kind} vocabulary.")
    symbols = list(SLOTS) if recipe.data.slots else []
    return learn_tokenizer(counts, recipe.tokenizer, _target_languages(recipe.data), symbols)


def _input_checksum(
    selection: Selection, recipe: Recipe, copies: int, tokenizer: Tokenizer | None
) -> str:
    roles = [(float(c.weight), c.back_translated, c.languages) for c in selection.corpora]
    tables = recipe.model_dump_json(include={"tokenizer", "data"})
    described = f"{selection.checksum()} {roles} {tables} {copies}".encode()
    return hashlib.sha256(described + (tokenizer.stored if tokenizer else b"")).hexdigest()


def _is_intact(folder: Path, manifest: Manifest) -> bool:
    try:
        storage.verify(folder, manifest.files)
    except UserError as error:
        log.warning(f"{error} Preparing the data again.")
        return False
    return True


def _refuse_empty(selection: Selection) -> None:
    if not selection.keep.any():
        reasons = ", ".join(f"{count} {reason}" for reason, count in selection.dropped().items())
        raise UserError(f"No pair is left to train on. Dropped: {reasons}.")


def _corpus_counts(selection: Selection) -> list[CorpusCounts]:
    return [
        CorpusCounts(
            name=str(corpus),
            weight=corpus.weight,
            back_translated=corpus.back_translated,
            read=span.stop - span.start,
            kept=int(selection.keep[span].sum()),
        )
        for corpus, span in zip(selection.corpora, selection.spans.values(), strict=True)
    ]


def _write_valid(selection: Selection, folder: Path, held_out: bool) -> list[ValidSet]:
    """Write each validation text, and return a set for each direction in which it is used."""
    data, sets = selection.settings, dict[str, ValidSet]()
    for number, (stem, languages, pairs) in enumerate(selection.valid, start=1):
        files = (f"valid-{number}.source.txt", f"valid-{number}.target.txt") if sets else VALID
        for side, file in enumerate(files):
            lines = (pair[side].replace("\r", " ") + "\n" for pair in pairs)
            (folder / file).write_bytes("".join(lines).encode())
        backwards = [(languages[::-1], files[::-1])] if data.both_directions else []
        for direction, sides in [(languages, files), *backwards]:
            name = storage.plain_name(stem) or "valid"
            if len(data.directions) > 1:
                name += f".{'-'.join(direction)}"
            if name in sets:
                name += f".{number}"
            sets[name] = ValidSet(
                name=name, languages=direction, files=sides, pairs=len(pairs), held_out=held_out
            )
    return list(sets.values())
