"""Having a model translate whole sentences, and trying again where a translation has a fault.

At the first attempt, only what the model cannot write becomes a slot. If a number, a term or a name
is then missing, all of them become slots. If the text loops, search may no longer repeat itself.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from bgnmt.decoding.batches import SearchSettings, Source, search_in_batches
from bgnmt.decoding.frozen import FrozenModel
from bgnmt.decoding.search import Hypothesis, score
from bgnmt.text.casing import WORD, Casing
from bgnmt.text.loops import has_loop
from bgnmt.text.tokenizers import BOS, Tokenizer
from bgnmt.translating import doubts
from bgnmt.translating.alignment import place_marks
from bgnmt.translating.copies import Slots, has_new_number, missing_copies
from bgnmt.translating.sentence import Sentence, SlottedSentence
from bgnmt.translating.translation import Translation

# The model knows a name if spelling it costs no more log-probability than this, beside a slot.
KNOWN_NAME_COST = 1.0
BROKEN_CHARACTER = "\ufffd"  # what a tokenizer makes of byte tokens that spell nothing


def run_directly(
    function: Callable[..., list[Any]], items: Sequence[Any], *arguments: Any
) -> list[Any]:
    """Run a step that needs the model. The server instead merges the steps of many requests."""
    return function(items, *arguments)


class _Candidate(NamedTuple):
    slotted: SlottedSentence
    written: str  # the model's text, with slots
    translation: Translation
    missing_names: int


class _Strictness(NamedTuple):
    all_slots: bool = False
    no_repeats: bool = False

    def after(self, candidate: _Candidate) -> "_Strictness":
        faults = set(candidate.translation.doubts) - {
            doubts.SHORT,
            doubts.UNFINISHED,
            doubts.BROKEN,
        }
        has_lost_copies = bool(candidate.missing_names or faults - {doubts.LOOP})
        has_looped = doubts.LOOP in faults
        return _Strictness(self.all_slots or has_lost_copies, self.no_repeats or has_looped)


@dataclass
class Attempts:
    """A model with the settings of one request. With `raw`, it makes one attempt and no checks."""

    ensemble: Sequence[FrozenModel]
    tokenizer: Tokenizer
    slots: Slots
    target: str
    settings: SearchSettings
    raw: bool
    run: Callable[..., list[Any]] = run_directly

    def translate(self, sentences: dict[int, Sentence]) -> dict[int, list[Translation]]:
        """Return the best translations of each sentence that fits the context and the slots."""
        strictness = dict.fromkeys(sentences, _Strictness())
        found = self._attempt(sentences, strictness)
        latest = dict(found)
        while latest and not self.raw:
            stricter = {n: strictness[n].after(best) for n, (best, *_) in latest.items()}
            strictness = {n: new for n, new in stricter.items() if new != strictness[n]}
            latest = self._attempt(sentences, strictness)
            for n in strictness:
                if n not in latest:  # it does not fit after all
                    del found[n]
                elif _is_better(latest[n][0], found[n][0]):
                    found[n] = latest[n]

        with_marks = [c for each in found.values() for c in each if c.slotted.sentence.has_marks]
        jobs = [(candidate.slotted, candidate.written) for candidate in with_marks]
        tag = self.tokenizer.tag(self.target)
        marked = iter(self.run(place_marks, jobs, self.ensemble, self.tokenizer, tag))

        def finish(candidate: _Candidate) -> Translation:
            slotted, result = candidate.slotted, candidate.translation
            if slotted.sentence.has_marks:
                result = result._replace(text=slotted.restore(next(marked)))
            is_unlikely = result.log_probability < doubts.MIN_LOG_PROBABILITY * result.tokens
            if is_unlikely and not self.settings.temperature:
                result = result._replace(doubts=(*result.doubts, doubts.UNLIKELY))
            return result

        return {n: list(map(finish, candidates)) for n, candidates in found.items()}

    def _attempt(
        self, sentences: dict[int, Sentence], strictness: dict[int, _Strictness]
    ) -> dict[int, list[_Candidate]]:
        context = min(frozen.model.context for frozen in self.ensemble)
        opening = [BOS, *self.tokenizer.tag(self.target)]
        sent, sources = {}, []
        for n, (all_slots, no_repeats) in strictness.items():
            sentence = sentences[n]
            copies = self.slots.choose(sentence.copies, all_slots)
            if len(copies) > len(self.slots.symbols):
                continue
            slots = dict(zip(self.slots.symbols, copies, strict=False))
            slotted = SlottedSentence(sentence, slots, endings=self.slots.trained)
            tokens = opening + self.tokenizer.encode(slotted.source())
            if 2 * len(tokens) <= context or len(sentence.plain) == 1:
                sent[n] = slotted
                sources.append(Source(tokens, self.slots.rule(copies, no_repeats)))

        found = {}
        results = self.run(search_in_batches, sources, self.ensemble, self.settings)
        for (n, slotted), source, hypotheses in zip(sent.items(), sources, results, strict=True):
            out_of_room = len(source.tokens) + hypotheses[0].length + 1 >= context
            if hypotheses[0].complete or not out_of_room or len(slotted.sentence.plain) == 1:
                found[n] = self._choose(slotted, hypotheses)
        return found

    def _choose(self, slotted: SlottedSentence, hypotheses: list[Hypothesis]) -> list[_Candidate]:
        """Return the best distinct texts, from the first without a fault if there is one."""
        sound: dict[str, _Candidate] = {}
        faulty: dict[str, _Candidate] = {}
        for hypothesis in hypotheses:
            candidate = self._candidate(slotted, hypothesis)
            kept = faulty if candidate.translation.doubts and not sound else sound
            kept.setdefault(candidate.translation.text, candidate)
            if len(sound) == self.settings.n:
                break
        return list((sound or faulty).values())[: self.settings.n]

    def _candidate(self, slotted: SlottedSentence, hypothesis: Hypothesis) -> _Candidate:
        tokens, log_p, length, complete = hypothesis
        source = slotted.source()
        written = slotted.with_each_slot_once(self.tokenizer.decode(tokens, source, self.target))
        faults = [] if complete else [doubts.UNFINISHED]
        if not self.raw and BROKEN_CHARACTER in written and BROKEN_CHARACTER not in source:
            written = " ".join(written.replace(BROKEN_CHARACTER, "").split())
            faults.append(doubts.BROKEN)
        written = written if self.raw else slotted.tidy(written)
        text = slotted.restore(written)

        missing_names = 0
        if not self.raw:
            for copy in missing_copies(slotted.sentence.copies, text, Casing(self.tokenizer)):
                if copy in slotted.slots.values():
                    continue
                if copy.kind == "name":
                    missing_names += 1
                else:
                    faults.append(doubts.missing(copy.kind, copy.text))
            if has_new_number(slotted.sentence.copies, text):
                faults.append(doubts.NEW_NUMBER)
            if has_loop(source, written):
                faults.append(doubts.LOOP)
            if doubts.is_short(source, written):
                faults.append(doubts.SHORT)
        total_score = score(log_p, length, self.settings.length_penalty)
        translation = Translation(text, total_score, log_p, length, complete, tuple(faults))
        return _Candidate(slotted, written, translation, missing_names)


def _is_better(second: _Candidate, first: _Candidate) -> bool:
    new, old = second.translation, first.translation
    if doubts.severity(new.doubts) != doubts.severity(old.doubts) or not first.missing_names:
        return doubts.severity(new.doubts) <= doubts.severity(old.doubts)
    has_dropped_name = _capitalised_words(old.text) < _capitalised_words(new.text)
    spelling_cost = new.log_probability - old.log_probability
    return has_dropped_name or spelling_cost > KNOWN_NAME_COST * first.missing_names


def _capitalised_words(text: str) -> int:
    return len([word for word in WORD.findall(text) if word[0].isupper()])
