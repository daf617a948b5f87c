"""Train and run Bulgarian→English translation models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bgnmt.errors import UserError

if TYPE_CHECKING:
    from bgnmt.api import prepare, train
    from bgnmt.evaluation.systems import evaluate
    from bgnmt.translating.documents import translate_document
    from bgnmt.translating.translator import Translator

__all__ = ["Translator", "UserError", "evaluate", "prepare", "train", "translate_document"]

_MODULES = {
    "Translator": "bgnmt.translating.translator",
    "evaluate": "bgnmt.evaluation.systems",
    "prepare": "bgnmt.api",
    "train": "bgnmt.api",
    "translate_document": "bgnmt.translating.documents",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that commands which need no model never wait for torch.
    if name not in _MODULES:
        raise AttributeError(f"module 'bgnmt' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
