"""Compression by LLMLingua-2 (Pan et al., arXiv 2403.12968): keep the words that a token classifier rates highest.

The model is run here, not through the `llmlingua` package, which downloads a tiktoken file, reseeds the process,
respaces what it keeps ("$3,412.50" becomes "$ 3, 412. 50") and raises on a text of unknown characters.
"""

import asyncio
from array import array
from bisect import bisect_right
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from importlib.util import find_spec
from statistics import fmean
from typing import TYPE_CHECKING

from contextpilot.clients.retry import Retrier
from contextpilot.documents.compression.pieces import Pieces
from contextpilot.errors import UserError

if TYPE_CHECKING:
    from contextpilot.documents.compression.classifier import Classifier

DEFAULT_MODEL = "microsoft/llmlingua-2-bert-base-multilingual-cased-meetingbank"
_CACHED_TEXTS = 256


class LLMLinguaCompressor:
    def __init__(self, model: str, retrier: Retrier) -> None:
        if find_spec("torch") is None:
            raise UserError(
                "compression.backend=llmlingua needs torch. In the checkout, run: pip install -e '.[llmlingua]'"
            )
        self._model = model
        self._retrier = retrier
        self._classifier: Classifier | None = None
        # One thread of its own: the model loads once, and calls that queue for it hold up no search or chunking.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="llmlingua")
        # Rollouts of one query compress the same chunks.
        self._cached_worth = lru_cache(_CACHED_TEXTS)(self._worth)

    async def compress(self, text: str, percent: float) -> str:
        loop = asyncio.get_running_loop()
        return await self._retrier.run(partial(loop.run_in_executor, self._thread, self._compress, text, percent))

    async def check(self) -> None:
        await self.compress("The lighthouse was lit at dusk.", 50)

    async def aclose(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _compress(self, text: str, percent: float) -> str:
        pieces = Pieces(text)
        budget = pieces.budget(percent)
        if budget >= len(pieces):
            return text
        worth = self._cached_worth(text)
        return pieces.join(sorted(range(len(pieces)), key=lambda place: -worth[place])[:budget])

    def _worth(self, text: str) -> Sequence[float]:
        """Each piece's mean over its tokens; 0 for one that the tokenizer drops, such as a control character."""
        if self._classifier is None:
            from contextpilot.documents.compression.classifier import Classifier

            self._classifier = Classifier(self._model)
        pieces = Pieces(text).found
        ends = [piece.end() for piece in pieces]
        chances: list[list[float]] = [[] for _ in pieces]
        for (start, end), chance in self._classifier.keep_chances(text):
            place = bisect_right(ends, start)
            while place < len(pieces) and pieces[place].start() < end:
                chances[place].append(chance)
                place += 1
        return array("d", (fmean(own) if own else 0.0 for own in chances))
