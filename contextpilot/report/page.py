"""The data of a page, as it is gathered. Each part is compressed apart, so that opening the page unpacks only one."""

import base64
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from contextpilot.errors import UserError
from contextpilot.report.integrity import check_links
from contextpilot.report.trees import Origin, part_name, tree_texts
from contextpilot.report.vocabulary import Vocabulary
from contextpilot.rollout.tree import Tree
from contextpilot.settings.loading.secrets import Secrets

_COMPRESSION_LEVEL = 3
# Trees that compress very well still take time to read, so they count for at least this share of their JSON.
_LEAST_SHARE = 1 / 12


class Page:
    """Takes trees up to a `budget` in bytes. `tokenizer` and `thresholds` serve those that have none recorded."""

    def __init__(
        self, root: Path, budget: float, tokenizer: Vocabulary | None, thresholds: tuple[int, int] | None
    ) -> None:
        self.root, self.budget, self.thresholds = root, budget, thresholds
        self.parts: dict[str, str] = {}
        self.notes: list[str] = []
        self.damaged: list[str] = []
        self.lacks_tokenizer = False
        self.share = 1.0
        """How much of the budget may be spent by now. The rest is kept for later folders."""
        self._spent = 0.0
        # By the tokenizer's file. None stands for the one that the user named.
        self._vocabularies: dict[Path | None, Vocabulary | None] = {None: tokenizer}
        self._secrets = Secrets.of_environment()

    @property
    def is_full(self) -> bool:
        return self._spent >= self.share * self.budget

    def name(self, path: Path) -> str:
        return os.path.relpath(path, self.root)

    @contextmanager
    def skipping(self) -> Iterator[None]:
        """List a damaged or unreadable file on the page, and go on without it."""
        try:
            yield
        except UserError as error:
            self.damaged.append(str(error).replace(f"{self.root}{os.sep}", ""))
        except OSError as error:
            self.damaged.append(f"Cannot read {self.name(error.filename or self.root)}: {error.strerror}.")

    def add_tree(self, tree: Tree, path: Path, origin: Origin) -> str:
        """Add a tree as a part, and return the part's name."""
        check_links(tree, path)
        thresholds = origin.thresholds or self.thresholds
        texts = tree_texts(tree) | {"file": self.name(path), "label": origin.label, "thresholds": thresholds}
        name = part_name(tree, path, origin.label)
        self._add(name, texts | self._tokens(tree, texts, origin))
        return name

    def finish(self, index: dict[str, Any]) -> None:
        """Add the vocabularies and the index, which is the part that the page opens with."""
        for vocabulary in filter(None, self._vocabularies.values()):
            self._add(vocabulary.name, vocabulary.for_page())
        self._add("index", index | {"notes": self.notes, "damaged": self.damaged})

    def _tokens(self, tree: Tree, texts: dict[str, Any], origin: Origin) -> dict[str, Any]:
        """The tree's token ids and their vocabulary, or why the page has none."""
        if origin.chat:
            return {"inexact": "chat"}
        prompt = next((tree.prompt_ids(node.id) for node in tree.nodes if node.prompt), [])
        candidates = [each for each in (self._vocabulary(origin.tokenizer), self._vocabulary(None)) if each]
        vocabulary = next((each for each in candidates if each.fits(prompt, tree.question)), None)
        if vocabulary is None:
            self.lacks_tokenizer = True
            return {"inexact": "wrong tokenizer" if candidates else "no tokenizer"}
        decoded = vocabulary.decode(prompt)
        if self._secrets.are_in([texts, decoded]):
            return {"inexact": "key"}
        for node in tree.nodes:
            vocabulary.include(node.output, *(span.new for span in node.prompt))
        return {
            "prompts": tuple([(span.start, span.stop, span.new) for span in node.prompt] for node in tree.nodes),
            "outputs": tuple(node.output for node in tree.nodes),
            "vocabulary": vocabulary.name,
            "respaced": vocabulary.joined(prompt) != decoded,
        }

    def _vocabulary(self, path: Path | None) -> Vocabulary | None:
        if path and path not in self._vocabularies:
            self._vocabularies[path] = None  # A damaged file is named once.
            with self.skipping():
                self._vocabularies[path] = Vocabulary.stored(path, f"vocabulary{len(self._vocabularies)}")
        return self._vocabularies[path]

    def _add(self, name: str, value: Any) -> None:
        text = json.dumps(self._secrets.hide_in(value), separators=(",", ":"), allow_nan=False)
        # As base64, no text can end its element, whatever it holds.
        self.parts[name] = base64.b64encode(zlib.compress(text.encode(), _COMPRESSION_LEVEL)).decode()
        self._spent += max(len(self.parts[name]), len(text) * _LEAST_SHARE)
