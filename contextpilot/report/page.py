"""What a page holds, as it is gathered. Each part is compressed apart, so that opening the page unpacks only one."""

import base64
import json
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from contextpilot.report.privacy import Secrets
from contextpilot.report.reading import Damaged, token_ids_in
from contextpilot.report.trees import Origin, first_prompt, fitting_vocabulary, tree_texts, tree_tokens
from contextpilot.report.vocabulary import Vocabulary
from contextpilot.rollout.tree import Tree

_COMPRESSION_LEVEL = 3
# Trees that compress very well still take time to read, so they count for at least this share of their JSON.
_LEAST_SHARE = 1 / 12


class Page:
    def __init__(
        self, root: Path, budget: float, tokenizer: Vocabulary | None, thresholds: tuple[int, int] | None
    ) -> None:
        """`budget` is in bytes of the page. The last two are for files that do not record their own."""
        self.root, self.budget, self.thresholds = root, budget, thresholds
        self.parts: dict[str, str] = {}
        self.notes: list[str] = []
        self.damaged: list[dict[str, str]] = []
        self.lacks_tokenizer = False
        self._given, self._spent = tokenizer, 0.0
        self._vocabularies: dict[Vocabulary, str] = {}
        self._secrets = Secrets()
        self._stored = cache(self._load_vocabulary)

    @property
    def is_full(self) -> bool:
        return self._spent >= self.budget

    def name(self, path: Path) -> str:
        return os.path.relpath(path, self.root)

    @contextmanager
    def skipping(self, path: Path, line: int | None = None) -> Iterator[None]:
        try:
            yield
        except Damaged as error:
            self.damaged.append({"file": self.name(path) + (f", line {line}" if line else ""), "why": str(error)})

    def vocabulary_at(self, path: Path) -> Callable[[], Vocabulary | None]:
        """Loaded once, and only if a tree needs it."""
        return lambda: self._stored(path)

    def add_tree(self, tree: Tree, path: Path, origin: Origin) -> str:
        """Returns the name of its part."""
        used = token_ids_in(tree)
        texts = tree_texts(tree) | {"file": self.name(path), "thresholds": origin.thresholds or self.thresholds}
        name = f"tree{len(self.parts)}"
        self._add(name, texts | self._tokens(tree, used, texts, origin))
        return name

    def finish(self, index: dict[str, Any]) -> None:
        for vocabulary, name in self._vocabularies.items():
            self.parts[name] = _packed(_as_json(vocabulary.for_page()))
        self._add("index", index | {"notes": self.notes, "damaged": self.damaged})

    def _tokens(self, tree: Tree, used: set[int], texts: dict[str, Any], origin: Origin) -> dict[str, Any]:
        """The ids and their vocabulary, or why the page has none."""
        if origin.chat:
            return {"inexact": "chat"}
        candidates = [each for each in (origin.vocabulary(), self._given) if each]
        if not (vocabulary := fitting_vocabulary(tree, candidates)):
            self.lacks_tokenizer = True
            return {"inexact": "wrong tokenizer" if candidates else "no tokenizer"}
        opening = first_prompt(tree)
        decoded = vocabulary.decode(opening)
        if self._secrets.are_in([texts, decoded]):
            return {"inexact": "key"}
        vocabulary.include(used)
        name = self._vocabularies.setdefault(vocabulary, f"vocabulary{len(self._vocabularies)}")
        return tree_tokens(tree) | {"vocabulary": name, "respaced": vocabulary.joined(opening) != decoded}

    def _add(self, name: str, value: Any) -> None:
        text = _as_json(self._secrets.hide_in(value))
        self.parts[name] = _packed(text)
        self._spent += max(len(self.parts[name]), len(text) * _LEAST_SHARE)

    def _load_vocabulary(self, path: Path) -> Vocabulary | None:
        with self.skipping(path):
            return Vocabulary.stored(path)
        return None


def _as_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def _packed(text: str) -> str:
    """As base64, no text can end its element, whatever it holds."""
    return base64.b64encode(zlib.compress(text.encode(), _COMPRESSION_LEVEL)).decode()
