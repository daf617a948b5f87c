"""Train and run Bulgarian→English translation models."""

from typing import TYPE_CHECKING, Any

from bgnmt.errors import UserError

if TYPE_CHECKING:
    from bgnmt.translating.translator import Translator

__all__ = ["Translator", "UserError"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that commands which need no model never wait for torch.
    if name == "Translator":
        from bgnmt.translating.translator import Translator

        return Translator
    raise AttributeError(f"module 'bgnmt' has no attribute {name!r}")
