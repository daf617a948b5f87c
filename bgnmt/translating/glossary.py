"""A glossary: terms that have a fixed translation, and finding them in their inflected forms."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, Self

import regex

from bgnmt.corpora.formats import read_pairs
from bgnmt.corpora.tables import table_pairs, table_rows
from bgnmt.errors import UserError
from bgnmt.text.cleaning import normalize
from bgnmt.text.languages import base_code
from bgnmt.text.reading import TextFile
from bgnmt.text.scripts import script_of_language, script_of_text

_WORD = regex.compile(r"[\p{Han}\p{Hiragana}]|[\w--\p{Han}--\p{Hiragana}]+|[^\w\s-]", regex.V1)
_MIN_STEM = 3
_LONGEST_ENDING = 5

# The endings of Bulgarian nouns and adjectives, by how the dictionary form ends.
_BULGARIAN_ENDINGS = {
    "ая": "а я ата ята и ите",
    "о": "о ото а ата ена ената еса есата",
    "е": "е ето а я ата ята ета етата ена ената",
    "и": "и ия ият ите а ата о ото",
    "й": "й я ят и ите еве евете",
    "": "а я ът ят та и ите е ете ове овете еве евете ища ищата",
}
_ADJECTIVE_ENDINGS = "ия ият ите и а ата о ото"
_ADJECTIVE = re.compile("(?:ен|ов|ев|но|ско)$")
_BULGARIAN_ARTICLE = re.compile("(?:т[аое]|[ъя]т)$")
_BULGARIAN_PLURAL = re.compile("(?:[ие]|ове|еве|ища)(?:т[еа])?$")


class Term(NamedTuple):
    """A term where it stands in a text."""

    start: int
    end: int
    translation: str
    ending: str  # one that tells a model the number and the article, such as "ите" or "s"


class _Entry(NamedTuple):
    words: list[str]
    translation: str


class Glossary:
    """Terms of one language with their translations. An empty one leaves the term as it is."""

    def __init__(self, terms: Iterable[tuple[str, str]], language: str) -> None:
        self.language = base_code(language)
        self._by_stem: dict[str, list[_Entry]] = {}
        seen: dict[str, str] = {}
        for term, translation in terms:
            term, translation = normalize(term), normalize(translation)
            if not (words := _WORD.findall(term)):
                raise UserError(f'The glossary has no term for the translation "{translation}".')
            if seen.setdefault(term, translation) != translation:
                raise UserError(
                    f'The glossary translates "{term}" both as "{seen[term]}" and as '
                    f'"{translation}". Keep one of them.'
                )
            stems, _ = self._inflection(words[0].lower())
            for stem in stems | {words[0].lower()}:
                self._by_stem.setdefault(stem, []).append(_Entry(words, translation))

    @classmethod
    def of(
        cls,
        terms: "Self | Mapping[str, str] | str | os.PathLike[str] | TextFile",
        languages: tuple[str, str],
    ) -> Self:
        """Make a glossary from a mapping, or from a file that could also be a corpus."""
        if isinstance(terms, cls):
            return terms
        if isinstance(terms, Mapping):
            return cls(((term, text or "") for term, text in terms.items()), languages[0])
        if not isinstance(terms, str | os.PathLike | TextFile):
            raise UserError("A glossary is a file's path, or a dict of terms and translations.")
        file = terms if isinstance(terms, TextFile) else TextFile(Path(terms))
        return cls(_read_terms(file, languages), languages[0])

    def find(self, text: str) -> Iterator[Term]:
        """Yield the terms of a text from left to right. The longest and most exact one wins."""
        matches = list(_WORD.finditer(text))
        words, first = [match[0] for match in matches], 0
        while first < len(words):
            word, candidates = words[first].lower(), []
            for ending_length in range(min(len(word), _LONGEST_ENDING + 1)):
                for entry in self._by_stem.get(word[: len(word) - ending_length], ()):
                    found = words[first : first + len(entry.words)]
                    if len(found) == len(entry.words) and self._is_form_of_term(found, entry.words):
                        candidates.append((entry, found))
            if not candidates:
                first += 1
                continue
            entry, found = max(candidates, key=lambda c: (len(c[1]), c[0].words == c[1]))
            start, end = matches[first].start(), matches[first + len(found) - 1].end()
            ending = self._ending(found, entry.words) if entry.translation else ""
            yield Term(start, end, entry.translation or text[start:end], ending)
            first += len(found)

    def _is_form_of_term(self, found: list[str], term: list[str]) -> bool:
        return all(self._is_form_of(*pair, len(term) > 1) for pair in zip(found, term, strict=True))

    def _is_form_of(self, word: str, term: str, in_phrase: bool) -> bool:
        """Compare two words. A term with a capital, such as a name, matches only with one."""
        if term[0].isupper() and (word.islower() or (term.isupper() and word != term)):
            return False
        word, term = word.lower(), term.lower()
        stems, endings = self._inflection(term)
        if self.language == "bg" and (in_phrase or _ADJECTIVE.search(term)):
            endings += _ADJECTIVE_ENDINGS.split()
        return word == term or any(
            word.startswith(stem) and word[len(stem) :] in endings for stem in stems
        )

    def _inflection(self, word: str) -> tuple[set[str], list[str]]:
        """Return the stems of a dictionary form, and the endings that they take."""
        if self.language == "en" and len(word) >= _MIN_STEM:
            return ({word[:-1]}, ["ies", "ys"]) if word.endswith("y") else ({word}, ["s", "es"])
        if self.language != "bg":
            return set(), []
        last = next((letters for letters in _BULGARIAN_ENDINGS if word[-1] in letters), "")
        stems = {word[:-1] if last else word}
        for pattern, replacement in [
            (r"(?<=\w\w)[ъе](?=[кнрлцмв]$)", ""),  # център, центрове; социален, социална
            (r"ръ(?=[^аеиоуъя]+$)", "ър"),  # връх, върхове
            (r"я(?=[^аеиоуъя]+$)", "е"),  # място, места
            (r"(?<=[аеиоуъя])ен$", "йн"),  # достоен, достойна
            ("(?<=[ая][нр])ин$", ""),  # гражданин, граждани
            ("к$", "ц"),  # данък, данъци
            ("г$", "з"),
            ("х$", "с"),
        ]:
            stems |= {re.sub(pattern, replacement, stem) for stem in stems}
        return {s for s in stems if len(s) >= _MIN_STEM}, _BULGARIAN_ENDINGS[last].split()

    def _ending(self, found: list[str], term: list[str]) -> str:
        pairs = zip(found, term, strict=True)
        changed = [word.lower() for word, base in pairs if word.lower() != base.lower()]
        if not changed:
            return ""
        if self.language != "bg":
            return "s"
        is_definite = _BULGARIAN_ARTICLE.search(changed[0]) or changed[0].endswith("ия")
        if _BULGARIAN_PLURAL.search(changed[0]) and not _BULGARIAN_PLURAL.search(term[0]):
            return "ите" if is_definite else "и"
        return "та" if is_definite else ""


def _read_terms(file: TextFile, languages: tuple[str, str]) -> list[tuple[str, str]]:
    """Read a glossary as a corpus is read, except that a row may hold a term alone."""
    if file.suffix in ("", ".txt", ".tsv", ".csv"):
        rows = list(table_rows(file))
        if rows and all(len(cells) == 1 and re.search("[,;=]", cells[0]) for _, cells in rows):
            raise UserError(
                f"{file} has one column. Put a tab between a term and its translation, or name a "
                "file with commas or semicolons .csv."
            )
        padded = ((line, cells if len(cells) > 1 else [*cells, ""]) for line, cells in rows)
        pairs = list(table_pairs(str(file), padded, languages, None))
    else:
        pairs = list(read_pairs([file], languages))
    found = [script_of_text([pair[side] for pair in pairs]) for side in (0, 1)]
    if found[0] != found[1] and found[::-1] == list(map(script_of_language, languages)):
        raise UserError(
            f"The columns of {file} look swapped. Put the {languages[0]} terms first, or add a "
            "header that names the languages."
        )
    return pairs
