"""What the server does, apart from HTTP: choosing a model, and translating texts and files."""

import copy
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from bgnmt.decoding.cores import Cores
from bgnmt.errors import UserError
from bgnmt.text.languages import excerpt, identify, is_language
from bgnmt.text.scripts import script_of_language, script_of_text
from bgnmt.translating.documents import translate_document
from bgnmt.translating.server.batching import Batcher

if TYPE_CHECKING:
    from bgnmt.translating.translator import Translator


class Answer(NamedTuple):
    """A text's translation."""

    text: str
    alternatives: list[str]
    doubts: list[tuple[int, str]]  # a line of the source, and the reason


class ServedModel(NamedTuple):
    """A model, with the options that choose one of its directions."""

    translator: "Translator"
    options: dict[str, Any]

    def translate_texts(self, texts: Sequence[str], alternatives: int = 0) -> list[Answer]:
        """Translate plain texts line for line, and keep their line endings."""
        split = [re.split(r"(\r\n?|\n)", text) for text in texts]  # a line, its ending, a line…
        lines = [line for text in split for line in text[::2]]
        results = iter(self.translator.n_best(lines, alternatives + 1, **self.options))
        answers = []
        for text in split:
            lists = [next(results) for _ in text[::2]]
            versions = []
            for rank in range(alternatives + 1):
                text[::2] = [best[rank if rank < len(best) else 0].text for best in lists]
                versions.append("".join(text))
            first, *others = dict.fromkeys(versions)
            numbered = enumerate(lists, start=1)
            doubts = [(number, doubt) for number, best in numbered for doubt in best[0].doubts]
            answers.append(Answer(first, others, doubts))
        return answers

    def translate_document(self, text: str, format: str, columns: Sequence[str] = ()) -> Answer:
        """Translate a document in any format that `bgnmt translate` knows."""
        if format == "text" and not columns:
            return self.translate_texts([text])[0]
        document = translate_document(
            self.translator, text, format, columns=columns, **self.options
        )
        return Answer(document.text, [], document.doubts)


class Service:
    """Some models, each for its own directions. The options are `Translator.translate`'s."""

    def __init__(self, translators: Sequence["Translator"], **options: Any) -> None:
        batcher = Batcher(Cores(translators[0].models[0].embedding.device))
        self.models: dict[tuple[str, str], ServedModel] = {}
        for translator in map(copy.copy, translators):
            translator.run = batcher.map  # so any number of threads may use it at once
            for source, target in translator.directions:
                if (source, target) in self.models:
                    raise UserError(f"Two of the models translate from {source} to {target}.")
                self.models[source, target] = ServedModel(translator, options | {"to": target})
        for model in self.models.values():  # so that a faulty option is refused at the start
            model.translate_texts([""])
        self.languages = list(dict.fromkeys(code for pair in self.models for code in pair))

    def model_for(self, source: str, target: str, texts: Sequence[str]) -> ServedModel:
        """Return the model between two languages. The source may be "auto"."""
        if source == "auto":
            sources = [self.detect(texts)[0], *self.languages]
            source = next((code for code in sources if (code, target) in self.models), source)
        if (source, target) not in self.models:
            known = ", ".join(" to ".join(pair) for pair in self.models)
            raise UserError(f"{source} to {target} is not supported. This server has {known}.")
        return self.models[source, target]

    def detect(self, texts: Sequence[str]) -> tuple[str, int]:
        """Return the likeliest of the served languages, and a rough confidence out of 100."""
        lines = [line for text in texts for line in text.splitlines()]
        guess, script = identify(excerpt(lines), min_bytes=0), script_of_text(lines)

        def confidence(language: str) -> int:
            if script_of_language(language) != script:
                return 0
            return 90 if is_language(guess, language) else 50

        best = max(self.languages, key=confidence)
        return best, confidence(best)
