"""The stages of a build. Each has a folder, and is done once that holds its result."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from pathlib import Path

from bgnmt.building.plan import RESULT, TIME_SHARES, BuildPlan, BuildRequest, of_training
from bgnmt.building.results import StageResult, best_stage, read_results
from bgnmt.building.synthetic import write_corpus
from bgnmt.corpora.inputs import Corpus, Inputs
from bgnmt.corpora.selection import read_valid
from bgnmt.data.manifest import MANIFEST, VALID, Manifest
from bgnmt.data.prepare import prepare
from bgnmt.errors import UserError
from bgnmt.evaluation.metrics import corpus_scores
from bgnmt.evaluation.models import translate_test_set
from bgnmt.model.folder import MODEL_IN_RUN, ModelFolder
from bgnmt.recipe import Fixed, Recipe, Settings, keys_fixed
from bgnmt.recipe.layers import FINE_TUNING_EPOCHS
from bgnmt.runs.lock import RunLock
from bgnmt.runs.run import LOCK, Run
from bgnmt.text.reading import TextFile
from bgnmt.training import job
from bgnmt.training.request import Request
from bgnmt.training.signals import StopRequest
from bgnmt.translating.translator import Translator

log = logging.getLogger(__name__)

MAX_REAL_WEIGHT = 4  # real pairs are shown more often, until they match the back-translated ones
MIN_TIME_SHARE = 0.25  # of its planned time, which a stage gets however late the build is


class _StoppedError(Exception):
    """A signal came, and the stage has saved its work."""


class Build:
    """Runs the stages that are still to do."""

    def __init__(self, request: BuildRequest, plan: BuildPlan, stop: StopRequest) -> None:
        self.request, self.plan, self.stop, self.out = request, plan, stop, request.out
        self.data_settings = data = Recipe.resolve(plan.settings).data
        self.real = [corpus for corpus in request.inputs.train if not corpus.back_translated]
        self.tests = [read_valid(corpus, data) for corpus in request.tests]
        tested = [file for corpus in request.tests for file in corpus.by_file()]
        self.inputs = replace(request.inputs, exclude=[*request.inputs.exclude, *tested])

    def run(self) -> bool:
        """Do what is left, and write the best model. Return whether a signal cut that short."""
        stages = {
            "base": self._base,
            "reverse": self._reverse,
            "translate": self._translate,
            "back-translation": self._back_translation,
            "in-domain": self._in_domain,
            "student": self._student,
        }
        with RunLock(self.out / LOCK):
            try:
                if self.request.start and "start" not in self._results:
                    self._finish("start", 0, self.request.start)
                for name in self.plan.stages:
                    if name not in self._results:
                        self._check_stop()
                        log.info(f"Stage {name}")
                        self.started = time.monotonic()
                        stages[name](name)
            except _StoppedError:
                return True
            final = self.out / "student" / "run" if self.request.student else self._best_model
            if not (self.out / MODEL_IN_RUN).exists():
                Run(ModelFolder(final).path).consolidate(self.out / MODEL_IN_RUN)
        return False

    def _base(self, name: str) -> None:
        self._prepare(name, self.inputs, self.plan.settings)
        self._finish(name, self._train(name, self._minutes(name)))

    def _reverse(self, name: str) -> None:
        data = self.data_settings
        turned = self.plan.settings | {"data.source": data.target, "data.target": data.source}
        inputs = Inputs(
            [corpus.reversed(data) for corpus in self.real],
            [self._valid[0].reversed(data)],
            [*self.inputs.exclude, *(file for each in self._valid for file in each.by_file())],
        )
        self._prepare(name, inputs, turned)
        minutes = self._train(name, self._minutes(name))
        StageResult(minutes=minutes).write(self.out / name / RESULT)

    def _translate(self, name: str) -> None:
        """Translate the monolingual text backwards. The files take turns, since time may end."""
        turns = zip_longest(*(file.lines() for file in self.request.monolingual), fillvalue="")
        lines = filter(str.strip, chain.from_iterable(turns))
        reverse = Translator.load(self.out / "reverse" / "run", device=self.request.device)
        limit = self._minutes(name) or math.inf
        minutes = write_corpus(
            self._back_translated, lines, reverse, self.stop, quickly=True, minutes=limit
        )
        self._check_stop()
        StageResult(minutes=minutes).write(self.out / name / RESULT)

    def _back_translation(self, name: str) -> None:
        file = TextFile(self._back_translated)
        real_pairs = Manifest.read(self.out / "reverse" / "data" / MANIFEST).pairs
        made_pairs = sum(1 for _ in file.lines())
        times = min(MAX_REAL_WEIGHT, max(1, round(made_pairs / real_pairs)))
        corpora = [replace(corpus, weight=times * corpus.weight) for corpus in self.real]
        corpora += [corpus for corpus in self.inputs.train if corpus.back_translated]
        if made_pairs:
            corpora.append(Corpus((file,), back_translated=True))
        else:
            log.warning("Every translation of the reverse model is faulty, so none is used.")
        parent = self._best_model
        self._prepare(name, self._with_corpora(corpora), self.plan.settings, parent)
        self._finish(name, self._train(name, self._minutes(name), parent))

    def _in_domain(self, name: str) -> None:
        parent, corpora = self._best_model, [replace(c, weight=1) for c in self.request.in_domain]
        manifest = self._prepare(name, self._with_corpora(corpora), self.plan.settings, parent)
        # A fine-tune has its usual length, unless that would take longer than the time allows.
        paces = [
            result.tokens / result.minutes for result in self._results.values() if result.tokens
        ]
        allowed = self._minutes(name)
        fits = paces and FINE_TUNING_EPOCHS * manifest.tokens / paces[-1] <= allowed
        self._finish(name, self._train(name, 0 if fits else allowed, parent))

    def _student(self, name: str) -> None:
        """Train a new model on the best one's translations of the sources."""
        teacher = Translator.load(self._best_model, device=self.request.device)
        corpora, minutes = [], 0.0
        for number, corpus in enumerate(self.real, start=1):
            path = self.out / name / f"corpus-{number}.jsonl"
            sources = (source for source, _ in corpus.pairs(self.data_settings))
            minutes += write_corpus(path, sources, teacher, self.stop)
            self._check_stop()
            if path.stat().st_size:
                corpora.append(Corpus((TextFile(path),), weight=corpus.weight))
        self.started = time.monotonic()
        self._prepare(name, self._with_corpora(corpora), self.plan.student_settings)
        allowed = self._minutes(name)
        minutes += self._train(name, max(allowed - minutes, MIN_TIME_SHARE * allowed))
        self._finish(name, minutes)

    def _prepare(
        self, name: str, inputs: Inputs, settings: Settings, parent: Path | None = None
    ) -> Manifest:
        tokenizer = ModelFolder(parent).tokenizer if parent else None
        inputs, data = replace(inputs, tokenizer_from=parent), self.out / name / "data"
        recipe = Path(self.request.student or "").stem if name == "student" else None
        try:
            recipe = recipe or self.plan.recipe_name
            return prepare(inputs, data, recipe, settings, {}, tokenizer, overwrite=True)
        except UserError:
            self._check_stop()  # a signal to the whole job ends the workers too
            raise

    def _train(self, name: str, minutes: float, parent: Path | None = None) -> float:
        """Train a stage's model, and return the minutes that the stage has taken."""
        self._check_stop()
        changes, gentle = of_training(self.request.changes), name == "in-domain"
        if gentle:  # it has a length and rates of its own
            changes = {key: changes[key] for key in keys_fixed(Fixed.NEVER) if key in changes}
        if minutes:
            changes["train.minutes"] = minutes
        run = Run(self.out / name / "run")
        earlier = run.state().seconds
        request = Request(
            data=self.out / name / "data",
            run=run.folder,
            changes=changes,
            deepspeed_config=self.request.deepspeed_config,
            init_from=parent,
            gentle=gentle,
            device=self.request.device,
            started=self.started,
        )
        if job.train(request, self.stop):
            raise _StoppedError
        return (earlier + time.monotonic() - self.started) / 60

    def _finish(self, name: str, minutes: float, model: Path | None = None) -> None:
        """Score a stage's model, and mark the stage as done."""
        started, run = time.monotonic(), Run(self.out / name / "run")
        translator = Translator.load(model or run.folder, device=self.request.device)
        scores = []
        for text in [read_valid(self._valid[0], self.data_settings), *self.tests]:
            self._check_stop()
            sources, references = map(list, zip(*text.pairs, strict=True))
            translations = translate_test_set(translator, sources, references)
            bleu = corpus_scores(translations, [references], language=text.languages[1])["bleu"]
            scores.append((text.name, float(bleu)))
        StageResult(
            minutes=minutes + (time.monotonic() - started) / 60,
            tokens=0 if model else run.state().step * translator.recipe.train.batch_tokens,
            parameters=translator.folders[0].config.parameters,
            scores=scores,
        ).write(self.out / name / RESULT)

    def _minutes(self, name: str) -> float:
        """Return a stage's part of the time that the earlier ones have left. 0 is no limit."""
        total, stages = float(self.plan.settings["train.minutes"]), self.plan.stages
        left = total - sum(result.minutes for result in self._results.values())
        to_come = sum(TIME_SHARES[stage] for stage in stages[stages.index(name) :])
        planned = total * TIME_SHARES[name] / sum(TIME_SHARES[stage] for stage in stages)
        return max(left * TIME_SHARES[name] / to_come, MIN_TIME_SHARE * planned)

    def _with_corpora(self, corpora: Sequence[Corpus]) -> Inputs:
        return replace(self.inputs, train=corpora, valid=self._valid)

    def _check_stop(self) -> None:
        if self.stop.made:
            raise _StoppedError

    @property
    def _results(self) -> dict[str, StageResult]:
        return read_results(self.out, self.plan)

    @property
    def _back_translated(self) -> Path:
        return self.out / "translate" / "corpus.jsonl"

    @property
    def _valid(self) -> Sequence[Corpus]:
        """The validation text: the user's, or else the pairs that the first stage held out."""
        held_out = Corpus(tuple(TextFile(self.out / "base" / "data" / name) for name in VALID))
        return self.inputs.valid or [held_out]

    @property
    def _best_model(self) -> Path:
        """The model with the best validation BLEU so far, apart from the student."""
        best = best_stage({n: result for n, result in self._results.items() if n != "student"})
        assert best
        return (
            self.request.start
            if self.request.start and best == "start"
            else self.out / best / "run"
        )
