"""Translating sentences, with further attempts at those whose translation has a fault.

1. The model translates the sentence, with slots only for what it cannot write itself.
2. If a number, term or name is missing, or the text loops, all of them become slots, and search
   may not repeat itself.
3. If the translation is still unfinished, too short or looping, the sentence is translated in
   pieces. So is one that does not fit the model's context, or has more copies than there are slots.
"""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import regex

from bgnmt.decoding.batches import SearchSettings, Source, search_in_batches
from bgnmt.decoding.decoder import Network
from bgnmt.decoding.search import Hypothesis, score
from bgnmt.text.casing import Casing
from bgnmt.text.loops import has_loop
from bgnmt.text.sentences import halving_point, possible_ends
from bgnmt.text.tokenizers import BOS, Tokenizer
from bgnmt.translating import doubts
from bgnmt.translating.alignment import place_marks
from bgnmt.translating.copies import Slots, missing_copies
from bgnmt.translating.glossary import Glossary
from bgnmt.translating.layout import Layout, Piece
from bgnmt.translating.passages import cut
from bgnmt.translating.sentence import HIDDEN, Draft, Sentence, hide

# The model knows a name if spelling it costs no more log-probability than this, beside a slot.
KNOWN_NAME_COST = 1.0
# Where a sentence end may have been missed, a translation under this share of its source's length
# is tried in pieces. They are taken if they are longer by the factor below.
SUSPICIOUS_SHARE = 0.9
LONGER_BY = 1.1
MIN_WORDS_TO_HALVE = 8
MAX_CHARACTERS_PER_TOKEN = 32


class Translation(NamedTuple):
    """One translation of a line."""

    text: str
    score: float  # log_probability / tokens ** length_penalty
    log_probability: float
    tokens: int
    complete: bool  # False if the model was still going at the length limit
    doubts: tuple[str, ...] = ()  # why it may be wrong


class _Candidate(NamedTuple):
    draft: Draft
    written: str  # the model's text, with slots
    translation: Translation  # its doubts are the faults that another attempt might mend
    missing_names: int


@dataclass
class Pipeline:
    """Everything that one request is translated with."""

    networks: Sequence[Network]
    tokenizer: Tokenizer
    slots: Slots
    layout: Layout
    languages: tuple[str, str]
    alphabet: regex.Pattern[str] | None  # the source language's letters
    settings: SearchSettings
    glossary: Glossary | None
    raw: bool

    def translate(
        self, passages: Sequence[Sequence[Piece]], may_split: bool = True
    ) -> list[list[Translation]]:
        """Return the best translations of each passage, with marks for its markup."""
        texts = dict.fromkeys(p.text for pieces in passages for p in pieces if p.is_sentence)
        done = self._translate_sentences(list(map(self._parse, texts)), may_split) if texts else []
        found = dict(zip(texts, done, strict=True))
        return [
            self._join(found[p.text] if p.is_sentence else [_copied(p.text)] for p in pieces)
            for pieces in passages
        ]

    def _parse(self, text: str) -> Sentence:
        source, target = self.languages
        if self.raw or not (self.alphabet or any(map(str.isalpha, text))):
            return Sentence.raw(text, target)
        # A toy task's text need not be in the alphabet of the language that it is labelled with.
        language = source if self.alphabet else ""
        return Sentence.parse(text, language, target, Casing(self.tokenizer), self.glossary)

    def _translate_sentences(
        self, sentences: list[Sentence], may_split: bool
    ) -> list[list[Translation]]:
        results = [self._without_model(sentence) for sentence in sentences]
        todo = {n: sentence for n, sentence in enumerate(sentences) if not results[n]}
        found = self._attempt(todo, {})
        if not self.raw:
            again = {n: todo[n] for n, (best, *_) in found.items() if self._is_worth_retrying(best)}
            for n, candidates in self._attempt(again, found).items():
                if _is_better(candidates[0], found[n][0]):
                    found[n] = candidates
        for n, translations in zip(found, self._finish(list(found.values())), strict=True):
            results[n] = translations

        # A sentence with no result did not fit, so it has to be split, and perhaps its pieces too.
        cuts = {
            n: self._cuts(s, results[n]) for n, s in todo.items() if may_split or not results[n]
        }
        for must in (True, False):
            chosen = [n for n in cuts if cuts[n] and must == (n not in found)]
            pieces = [list(self.layout.join(cut(sentences[n].marked, cuts[n]))) for n in chosen]
            joined = self.translate(pieces, may_split and must) if chosen else []
            for n, in_pieces in zip(chosen, joined, strict=True):
                if must or _pieces_are_better(in_pieces[0], results[n][0]):
                    results[n] = in_pieces
        return results

    def _without_model(self, sentence: Sentence) -> list[Translation]:
        """Translate a rule, a page number, an address, or text that is in another alphabet."""
        items = [copy for copy in sentence.copies if copy.kind in ("literal", "foreign", "number")]
        rest = hide(sentence.plain, items)
        if self.alphabet.search(rest) if self.alphabet else regex.search(r"\p{L}|\d \d", rest):
            return []
        is_prose = len(regex.findall(r"(?<!\S)\p{L}+", sentence.plain)) > 2
        return [_copied(sentence.marked)._replace(doubts=(doubts.COPIED,) if is_prose else ())]

    def _attempt(
        self, sentences: dict[int, Sentence], earlier: dict[int, list[_Candidate]]
    ) -> dict[int, list[_Candidate]]:
        """Search for the sentences that fit, more strictly for those with an earlier attempt."""
        context = min(network.model.context for network in self.networks)
        tag = self.tokenizer.tag(self.languages[1])
        drafts, sources = {}, []
        for n, sentence in sentences.items():
            copies = self.slots.choose(sentence.copies, everything=n in earlier)
            if len(copies) > len(self.slots.symbols):
                continue
            slots = dict(zip(self.slots.symbols, copies, strict=False))
            draft = Draft(sentence, slots, endings=self.slots.trained)
            text = draft.source()[: MAX_CHARACTERS_PER_TOKEN * context]
            tokens = [BOS, *tag, *self.tokenizer.encode(text)]
            if 2 * len(tokens) <= context or len(sentence.plain) == 1:
                looped = n in earlier and doubts.LOOP in earlier[n][0].translation.doubts
                drafts[n] = draft
                sources.append(Source(tokens, self.slots.rule(len(copies), no_repeats=looped)))
        found = {}
        results = search_in_batches(self.networks, sources, self.settings)
        for (n, draft), source, hypotheses in zip(drafts.items(), sources, results, strict=True):
            out_of_room = len(source.tokens) + hypotheses[0].length + 1 >= context
            if hypotheses[0].complete or not out_of_room or len(draft.sentence.plain) == 1:
                found[n] = self._candidates(draft, hypotheses)
        return found

    def _candidates(self, draft: Draft, hypotheses: list[Hypothesis]) -> list[_Candidate]:
        """Return the best distinct texts, from the first without a fault if there is one."""
        sound: dict[str, _Candidate] = {}
        faulty: dict[str, _Candidate] = {}
        for hypothesis in hypotheses:
            candidate = self._candidate(draft, hypothesis)
            kept = faulty if candidate.translation.doubts and not sound and not self.raw else sound
            kept.setdefault(candidate.translation.text, candidate)
            if len(sound) == self.settings.n:
                break
        return list((sound or faulty).values())[: self.settings.n]

    def _candidate(self, draft: Draft, hypothesis: Hypothesis) -> _Candidate:
        tokens, log_p, length, complete = hypothesis
        sentence = draft.sentence
        text = written = self.tokenizer.decode(tokens, draft.source(), sentence.target)
        faults, names = [] if complete else [doubts.UNFINISHED], 0
        if not self.raw:
            written = draft.tidy(written)
            text = draft.restore(written)
            for copy in missing_copies(sentence.copies, text):
                if copy.kind == "name":
                    names += 1
                elif copy not in draft.slots.values():
                    faults.append(doubts.missing(copy.kind, copy.text))
            if has_loop(draft.source(), written):
                faults.append(doubts.LOOP)
            if doubts.is_short(draft.source(), written):
                faults.append(doubts.SHORT)
        rating = score(log_p, length, self.settings.length_penalty)
        translation = Translation(text, rating, log_p, length, complete, tuple(faults))
        return _Candidate(draft, written, translation, names)

    def _is_worth_retrying(self, best: _Candidate) -> bool:
        faults = set(best.translation.doubts) - {doubts.SHORT, doubts.UNFINISHED}
        return bool(faults or best.missing_names)

    def _finish(self, found: list[list[_Candidate]]) -> list[list[Translation]]:
        """Put the marks back, and add the doubt that no other attempt would mend."""
        jobs = [
            (candidate.draft, candidate.written)
            for candidates in found
            for candidate in candidates
            if candidate.draft.sentence.marked != candidate.draft.sentence.plain
        ]
        tag = self.tokenizer.tag(self.languages[1])
        marked = iter(place_marks(self.networks, self.tokenizer, tag, jobs))

        def finish(candidate: _Candidate) -> Translation:
            draft, _, result, _ = candidate
            if draft.sentence.marked != draft.sentence.plain:
                result = result._replace(text=draft.restore(next(marked)))
            is_unlikely = result.log_probability < doubts.MIN_LOG_PROBABILITY * result.tokens
            if is_unlikely and not self.settings.temperature:
                result = result._replace(doubts=(*result.doubts, doubts.UNLIKELY))
            return result

        return [list(map(finish, candidates)) for candidates in found]

    def _cuts(self, sentence: Sentence, translations: list[Translation]) -> list[int]:
        """Return where to cut a sentence for another attempt, if it needs one."""
        if translations and self.raw:
            return []
        words = hide(sentence.plain, sentence.copies)
        if translations:
            best = translations[0]
            has_fault = bool(set(best.doubts) - {doubts.UNLIKELY})
            if has_fault or doubts.is_short(sentence.plain, best.text, SUSPICIOUS_SHARE):
                ends = possible_ends(words)
                if ends or not has_fault or len(words.split()) < MIN_WORDS_TO_HALVE:
                    return ends
            else:
                return []
        middle = halving_point(words)
        for copy in sentence.copies:
            if words[middle] == HIDDEN and copy.start < middle < copy.end:
                return [copy.start or copy.end]
        return [middle]

    def _join(self, pieces: Iterable[list[Translation]]) -> list[Translation]:
        """Return the best ways to choose one translation of each piece."""
        # A choice is its totals and a linked list of what was chosen, so no text is copied twice.
        choices: list[tuple[float, int, tuple]] = [(0.0, 0, ())]
        penalty = self.settings.length_penalty
        for options in pieces:
            choices = [
                (log_p + option.log_probability, tokens + option.tokens, (option, chosen))
                for log_p, tokens, chosen in choices
                for option in options
            ]
            if len(options) > 1:
                choices = heapq.nlargest(
                    self.settings.n, choices, key=lambda choice: score(*choice[:2], penalty)
                )
        results = []
        for log_p, tokens, chosen in choices:
            parts: list[Translation] = []
            while chosen:
                part, chosen = chosen
                parts.append(part)
            parts.reverse()
            text, complete = "".join(p.text for p in parts), all(p.complete for p in parts)
            reasons = tuple(dict.fromkeys(reason for part in parts for reason in part.doubts))
            rating = score(log_p, tokens, penalty)
            results.append(Translation(text, rating, log_p, tokens, complete, reasons))
        return results


def _copied(text: str) -> Translation:
    return Translation(text, 0.0, 0.0, 0, True)


def _weight(faults: Sequence[str]) -> int:
    """Say how bad some faults are. To lose a number or a term is worse than to be clumsy."""
    light = {doubts.UNLIKELY: 0, doubts.SHORT: 2, doubts.LOOP: 1, doubts.UNFINISHED: 1}
    return sum(light.get(fault, 5) for fault in faults)


def _is_better(second: _Candidate, first: _Candidate) -> bool:
    new, old = second.translation, first.translation
    if _weight(new.doubts) != _weight(old.doubts) or not first.missing_names:
        return _weight(new.doubts) <= _weight(old.doubts)
    return new.log_probability > old.log_probability + KNOWN_NAME_COST * first.missing_names


def _pieces_are_better(pieces: Translation, whole: Translation) -> bool:
    if _weight(pieces.doubts) != _weight(whole.doubts):
        return _weight(pieces.doubts) < _weight(whole.doubts)
    return doubts.length(pieces.text) > LONGER_BY * doubts.length(whole.text) + doubts.SHORT_SLACK
