"""Semantic similarity of texts, from an OpenAI-compatible embeddings server."""

import asyncio
import math
from array import array
from collections.abc import Sequence
from operator import mul

from cachetools import LRUCache

from contextpilot.clients.endpoint import Endpoint
from contextpilot.clients.keys import Keys
from contextpilot.clients.usage import Usage
from contextpilot.errors import ServiceError
from contextpilot.settings import Settings

Vector = Sequence[float]

_SERVICE = "embeddings"


class Embedder:
    def __init__(self, endpoint: Endpoint, max_bytes: int, cached_texts: int = 2048) -> None:
        self._endpoint = endpoint
        self._max_bytes = max_bytes
        self._cache: LRUCache[str, Vector] = LRUCache(cached_texts)

    async def similarities(self, text: str, others: Sequence[str]) -> list[float]:
        """Return the cosine of `text` with each of the others; 0 where a text is blank or a vector is zero."""
        first, *rest = (self._clip(each) for each in (text, *others))
        if not (first and any(rest)):
            return [0.0] * len(rest)
        vectors = await self._vectors([each for each in dict.fromkeys((first, *rest)) if each])
        return await asyncio.to_thread(lambda: [_cosine(vectors[first], vectors.get(each, ())) for each in rest])

    async def check(self) -> None:
        """Embed a short text and the longest possible one. Too short a window would fail only wordy episodes."""
        await self._endpoint.embed(["lighthouse"])
        try:
            await self._endpoint.embed([("1," * self._max_bytes)[: self._max_bytes]])
        except ServiceError as error:
            raise ServiceError(
                _SERVICE,
                f"it took a short text, but not one of {self._max_bytes} bytes. Set contextpilot.embeddings.max_bytes "
                f"a little below the model's window in tokens. The cause: {error.problem}",
            ) from None

    async def aclose(self) -> None:
        await self._endpoint.aclose()

    def _clip(self, text: str) -> str:
        """Cut a text to `max_bytes`. A token holds at least a byte, so this bounds the tokens in any script."""
        return text.strip().encode(errors="replace")[: self._max_bytes].decode(errors="ignore")

    async def _vectors(self, texts: list[str]) -> dict[str, Vector]:
        # Held apart from the cache, which other episodes change during the request.
        vectors = {text: self._cache[text] for text in texts if text in self._cache}
        missing = [text for text in texts if text not in vectors]
        if missing:
            fresh = await self._endpoint.embed(missing)
            units = await asyncio.to_thread(lambda: [_unit(vector) for vector in fresh])
            vectors.update(zip(missing, units, strict=True))
        sizes = {len(vector) for vector in vectors.values()}
        if len(sizes) > 1:
            self._cache.clear()
            raise ServiceError(_SERVICE, f"its vectors have the lengths {sorted(sizes)}. Has its model changed?")
        self._cache.update(vectors)
        return vectors


def make_embedder(settings: Settings, keys: Keys, usage: Usage) -> Embedder | None:
    chosen = settings.embeddings
    if not chosen.base_url:
        return None
    return Embedder(Endpoint(_SERVICE, chosen, keys, settings.retry, usage), chosen.max_bytes)


def _unit(vector: Vector) -> Vector:
    length = math.hypot(*vector) or 1.0
    return array("f", (value / length for value in vector))


def _cosine(unit: Vector, other: Vector) -> float:
    """Return the dot product, rounded so that float32 noise moves nothing past a threshold or past 1."""
    return round(sum(map(mul, unit, other), 0.0), 6)
