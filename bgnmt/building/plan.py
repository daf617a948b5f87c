"""What a `build` command asks for: its text, its stages, and their settings."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Annotated

from pydantic import Field

from bgnmt import storage
from bgnmt.corpora.formats import refuse_corpus_file
from bgnmt.corpora.inputs import Corpus, Inputs
from bgnmt.corpora.tables import refuse_markup
from bgnmt.errors import UserError
from bgnmt.model.folder import WEIGHTS_FILE, ModelFolder
from bgnmt.recipe import (
    Fixed,
    Recipe,
    Settings,
    StoredSettings,
    built_in_recipes,
    keys_fixed,
    load_settings,
    overlay,
)
from bgnmt.text.cleaning import fingerprint
from bgnmt.text.languages import excerpt, identify, is_language
from bgnmt.text.reading import TextFile
from bgnmt.text.scripts import MIN_BYTES_TO_REFUSE
from bgnmt.training.request import requeued

PLAN, RESULT = "build.json", "result.json"  # of the build, and of each stage
JUDGED_LINES = 1000

# The stages in their order, each with its part of `train.minutes`.
TIME_SHARES = {
    "base": 2.0,
    "reverse": 3.0,
    "translate": 2.5,
    "back-translation": 10.0,
    "in-domain": 2.5,
    "student": 8.0,
}

NoSettings = Annotated[Settings, Field(max_length=0)]


class BuildPlan(storage.Record):
    """The content of build.json."""

    stages: list[str]
    recipe_name: str
    settings: StoredSettings
    student_settings: NoSettings | StoredSettings
    inputs: int  # a fingerprint of the text, and of the model to start from

    def learns_as(self, other: "BuildPlan") -> bool:
        """Whether the two differ at most in settings that do not change what is learned."""
        free = dict.fromkeys(keys_fixed(Fixed.NEVER))
        mine, theirs = (
            (plan.stages, plan.inputs, plan.settings | free, plan.student_settings | free)
            for plan in (self, other)
        )
        return mine == theirs


@dataclass(frozen=True)
class BuildRequest:
    """The options of `bgnmt build`."""

    inputs: Inputs
    out: Path
    tests: Sequence[Corpus] = ()
    monolingual: Sequence[TextFile] = ()
    in_domain: Sequence[Corpus] = ()  # some of the training corpora
    start: Path | None = None
    recipe: str | None = None
    student: str | None = None
    changes: Settings = field(default_factory=dict)
    deepspeed_config: str | None = None
    device: str | None = None

    def open(self) -> BuildPlan:
        """Return the plan of the folder, which a new build stores there first."""
        path = self.out / PLAN
        if not path.exists():
            storage.refuse_foreign_files(self.out, [PLAN])
        elif requeued():
            return BuildPlan.read(path)
        plan = self._plan()
        if path.exists() and not plan.learns_as(BuildPlan.read(path)):
            if any(self.out.glob("*/run")) or any(self.out.glob("*/corpus*")):
                raise UserError(
                    f"{self.out} is a build from other text, or with other stages or settings. "
                    "Choose another --out. To go on from one of its models, give that to --from."
                )
            (self.out / "start" / RESULT).unlink(missing_ok=True)
        plan.write(path)
        return plan

    def _base_settings(self, start: ModelFolder | None) -> tuple[str, Settings]:
        """Return the recipe's name and settings. A model to start from decides all but training."""
        if not start:
            return Path(self.recipe or "default").stem, load_settings(self.recipe or "default")
        name, settings = start.config.origin.recipe_name, start.recipe.settings()
        # The model's own training settings may be those of a short and gentle fine-tune.
        if recipe := self.recipe or (name if name in built_in_recipes() else None):
            return name, settings | of_training(load_settings(recipe))
        return name, settings | {"train.minutes": 0.0}

    def _plan(self) -> BuildPlan:
        start = ModelFolder(self.start) if self.start else None
        name, base = self._base_settings(start)
        settings = overlay(base, self.changes)
        shared = {
            k: v for k, v in self.changes.items() if not k.startswith(("model.", "tokenizer."))
        }
        text = {key: settings[key] for key in keys_fixed(Fixed.BY_TEXT)}
        student = overlay(load_settings(self.student), text, shared) if self.student else {}
        for each in filter(None, [settings, student]):  # a mistake must not wait for its stage
            self._check(Recipe.resolve(each))
        if start and (
            fixed := self.changes.keys() & keys_fixed(Fixed.BY_WEIGHTS, Fixed.BY_PREPARE)
        ):
            raise UserError(f"{self.start} decides {min(fixed)}, so --set cannot change it.")

        wanted = {
            "base": not start,
            "reverse": self.monolingual,
            "translate": self.monolingual,
            "back-translation": self.monolingual,
            "in-domain": self.in_domain,
            "student": self.student,
        }
        if not (stages := [stage for stage in TIME_SHARES if wanted[stage]]):
            raise UserError("With --from, add --monolingual, --in-domain or --student.")
        extra = Inputs([Corpus((file,)) for file in self.monolingual], self.tests, self.in_domain)
        for part in (self.inputs, extra):
            part.refuse_pipes("A build reads its text again for each stage")
        identity = (
            self.inputs.identity(),
            extra.identity(),
            start and start.config.files[WEIGHTS_FILE],
        )
        target = Recipe.resolve(settings).data.target
        for file in self.monolingual:
            _check_monolingual(file, target)
        return BuildPlan(
            stages=stages,
            recipe_name=name,
            settings=settings,
            student_settings=student,
            inputs=fingerprint(repr(identity)),
        )

    def _check(self, recipe: Recipe) -> None:
        pairs = {corpus.language_pair(recipe.data) for corpus in self.inputs.train}
        if len(pairs | set(recipe.data.directions)) > 1:
            raise UserError(
                "A build is for one direction of one language pair. For several, use `bgnmt "
                "prepare` and `bgnmt train`."
            )
        if self.start and not self.inputs.valid:
            raise UserError(f"Give --valid too: {self.start} may know any pairs that are held out.")
        if all(corpus.back_translated for corpus in self.inputs.train):
            raise UserError("A build needs real pairs. Give them with --train or --corpus.")


def of_training(settings: Settings) -> Settings:
    """Return the settings of the [train] table."""
    return {key: value for key, value in settings.items() if key.startswith("train.")}


def _check_monolingual(file: TextFile, target: str) -> None:
    refuse_corpus_file(file)
    lines = filter(str.strip, file.lines())
    if not (first := list(islice(lines, JUDGED_LINES))):
        raise UserError(f"There is no text in {file}.")
    refuse_markup(file, first[0])
    if is_language(guess := identify(excerpt(first), MIN_BYTES_TO_REFUSE), target) is False:
        raise UserError(
            f"{file} is in the language {guess}. Back-translation takes text in the target "
            f"language, {target}."
        )
    for _ in lines:  # a line that cannot be read must not wait for its stage
        pass
