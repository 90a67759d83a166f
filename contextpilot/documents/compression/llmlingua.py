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
        # A single thread: the model loads once, and calls that queue for it hold up no search or chunking.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="llmlingua")
        # Rollouts of one query compress the same chunks.
        self._cached_scores = lru_cache(_CACHED_TEXTS)(self._word_scores)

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
        scores = self._cached_scores(text)
        return pieces.join(sorted(range(len(pieces)), key=lambda index: -scores[index])[:budget])

    def _word_scores(self, text: str) -> Sequence[float]:
        """Score each piece by its tokens' mean probability of being kept, or 0 if the tokenizer drops it."""
        if self._classifier is None:
            from contextpilot.documents.compression.classifier import Classifier

            self._classifier = Classifier(self._model)
        pieces = Pieces(text).matches
        ends = [piece.end() for piece in pieces]
        probabilities: list[list[float]] = [[] for _ in pieces]
        for (start, end), probability in self._classifier.keep_probabilities(text):
            index = bisect_right(ends, start)
            while index < len(pieces) and pieces[index].start() < end:
                probabilities[index].append(probability)
                index += 1
        return array("d", (fmean(values) if values else 0.0 for values in probabilities))
