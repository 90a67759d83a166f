"""Train agents that manage their own context.

The public API is `__all__` here, and what `contextpilot.agent` exports for tools of your own; see docs/ask.md.
Any other name may change.
"""

import importlib.util
import os
from typing import TYPE_CHECKING, Any

from contextpilot.errors import ServiceError, UserError

if TYPE_CHECKING:
    from contextpilot.api import Passage, Result, Step, ask, ask_async

__all__ = ["Passage", "Result", "ServiceError", "Step", "UserError", "ask", "ask_async"]

if importlib.util.find_spec("torch") is None:
    # transformers would warn of that as it loads, though a light install uses only its tokenizers.
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")


def __getattr__(name: str) -> Any:
    # Every command and every verl worker imports this package, and few of them need the API.
    if name in __all__:
        return getattr(importlib.import_module("contextpilot.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
