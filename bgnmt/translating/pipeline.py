"""Translating the sentences of passages: copying some, and cutting up those that need it.

A sentence is translated in pieces if it does not fit the model's context or its slots. Pieces are
also tried if its translation has a fault, or is short enough for a sentence to have been dropped.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import regex

from bgnmt.text.casing import Casing
from bgnmt.text.cleaning import fingerprint
from bgnmt.text.sentences import halving_point, possible_ends
from bgnmt.translating import doubts
from bgnmt.translating.attempts import Attempts
from bgnmt.translating.copies import hide, with_numbers_respelled
from bgnmt.translating.glossary import Glossary
from bgnmt.translating.layout import Layout, Segment
from bgnmt.translating.passages import cut
from bgnmt.translating.sentence import Sentence
from bgnmt.translating.translation import Translation, join_best

SUSPICIOUS_SHARE = 0.9  # of the length of a source in which a sentence end may have been missed
LONGER_BY = 1.1  # pieces that are this much longer show that the whole had dropped something
MIN_PIECE_WORDS = 4

_TOY_TEXT = regex.compile(r"\p{L}|\d \d")  # what a model of no real language is asked to translate


@dataclass
class Pipeline:
    """Everything that the text of one source language is translated with."""

    attempts: Attempts
    layout: Layout
    source: str
    alphabet: regex.Pattern[str] | None  # None for a toy task, whose text is in no real language
    glossary: Glossary | None

    def translate(
        self, passages: Sequence[Sequence[Segment]], may_retry: bool = True
    ) -> list[list[Translation]]:
        """Return the best translations of each passage, with marks for its markup."""
        texts = dict.fromkeys(s.text for segments in passages for s in segments if s.is_sentence)
        done = self._translate_sentences(list(map(self._parse, texts)), may_retry) if texts else []
        found = dict(zip(texts, done, strict=True))
        settings, results = self.attempts.settings, []
        for segments in passages:
            options = (found[s.text] if s.is_sentence else [Translation(s.text)] for s in segments)
            results.append(join_best(options, settings.n, settings.length_penalty))
        return results

    def sample(self, passages: Sequence[Sequence[Segment]]) -> list[list[Translation]]:
        """Return several samples of each passage, each drawn with a seed of its own."""
        settings, samples = self.attempts.settings, []
        for draw in range(settings.n):
            seed = fingerprint(f"{settings.seed} {draw}")
            one = settings.model_copy(update={"n": 1, "seed": seed})
            pipeline = replace(self, attempts=replace(self.attempts, settings=one))
            samples.append([sample for (sample,) in pipeline.translate(passages)])
        return [list(each) for each in zip(*samples, strict=True)]

    def _parse(self, text: str) -> Sentence:
        target = self.attempts.target
        if self.attempts.raw or not (self.alphabet or any(map(str.isalpha, text))):
            return Sentence.raw(text, target)
        source = self.source if self.alphabet else ""
        return Sentence.parse(text, source, target, Casing(self.attempts.tokenizer), self.glossary)

    def _translate_sentences(
        self, sentences: list[Sentence], may_retry: bool
    ) -> list[list[Translation]]:
        copied = {n: [t] for n, t in enumerate(map(self._without_model, sentences)) if t}
        rest = {n: sentence for n, sentence in enumerate(sentences) if n not in copied}
        whole = self.attempts.translate(rest)

        too_long = {n: [_halving_point(rest[n])] for n in rest if n not in whole}
        results = copied | whole | self._in_pieces(rest, too_long, may_retry)
        if may_retry and not self.attempts.raw:
            cuts = {n: _cuts_to_try(rest[n], whole[n][0]) for n in whole}
            faulty = {n: offsets for n, offsets in cuts.items() if offsets}
            for n, in_pieces in self._in_pieces(rest, faulty, may_retry=False).items():
                if _pieces_are_better(in_pieces[0], whole[n][0]):
                    results[n] = in_pieces
        return [results[n] for n in range(len(sentences))]

    def _in_pieces(
        self, sentences: dict[int, Sentence], cuts: dict[int, list[int]], may_retry: bool
    ) -> dict[int, list[Translation]]:
        passages = [list(self.layout.join(cut(sentences[n].marked, cuts[n]))) for n in cuts]
        return dict(zip(cuts, self.translate(passages, may_retry), strict=True))

    def _without_model(self, sentence: Sentence) -> Translation | None:
        """Translate a rule, a page number, an address, a lone term, or text in another alphabet."""
        rest = hide(sentence.plain, [copy for copy in sentence.copies if copy.kind != "name"])
        if (self.alphabet or _TOY_TEXT).search(rest):
            return None
        terms = [copy for copy in sentence.copies if copy.kind == "term"]
        if not any(map(str.isalpha, sentence.plain)):
            return Translation(with_numbers_respelled(sentence.given, sentence.copies))
        if not terms:
            is_prose = len(regex.findall(r"(?<!\S)\p{L}+", sentence.plain)) > 2
            return Translation(sentence.given, doubts=(doubts.COPIED,) if is_prose else ())
        term = sentence.plain[terms[0].start : terms[0].end]
        if len(terms) > 1 or terms[0].ending or term not in sentence.given:
            return None
        text = terms[0].as_written(sentence.style, opens=term[0].isupper())
        return Translation(sentence.given.replace(term, text, 1))


def _halving_point(sentence: Sentence) -> int:
    """Return where to cut a sentence in two, if possible not within a copy."""
    middle = halving_point(hide(sentence.plain, sentence.copies))
    for copy in sentence.copies:
        if copy.start < middle < copy.end and copy.end - copy.start < len(sentence.plain):
            return copy.start if copy.start > 0 else copy.end
    return middle


def _cuts_to_try(sentence: Sentence, best: Translation) -> list[int]:
    has_fault = doubts.severity(best.doubts) > 0
    if not has_fault and not doubts.is_short(sentence.plain, best.text, SUSPICIOUS_SHARE):
        return []
    words = hide(sentence.plain, sentence.copies)
    ends = possible_ends(words, min_words=1 if doubts.SHORT in best.doubts else MIN_PIECE_WORDS)
    if has_fault and not ends and len(words.split()) >= 2 * MIN_PIECE_WORDS:
        return [_halving_point(sentence)]
    return ends


def _pieces_are_better(pieces: Translation, whole: Translation) -> bool:
    if doubts.severity(pieces.doubts) != doubts.severity(whole.doubts):
        return doubts.severity(pieces.doubts) < doubts.severity(whole.doubts)
    return doubts.length(pieces.text) > LONGER_BY * doubts.length(whole.text) + doubts.SHORT_SLACK
