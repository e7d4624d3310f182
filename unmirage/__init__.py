"""Stop vision-language models from describing things that are not in the picture."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from unmirage.errors import UnmirageError

if TYPE_CHECKING:
    from unmirage.api import Captioner, score_chair, steering
    from unmirage.engine.method import Answer, Checked

__all__ = ["Answer", "Captioner", "Checked", "UnmirageError", "score_chair", "steering"]


def __getattr__(name: str) -> Any:
    """torch takes seconds to import, which `unmirage --help` must not wait for."""
    if name not in __all__:
        raise AttributeError(f"module 'unmirage' has no attribute {name!r}")
    return getattr(import_module("unmirage.api"), name)
