"""Shorten a text to a share of its words. A back end that fails raises `ServiceError`; none stands in for another."""

from typing import Protocol

from contextpilot.clients.endpoint import Endpoint
from contextpilot.clients.keys import Keys
from contextpilot.clients.retry import Retrier
from contextpilot.clients.usage import Usage
from contextpilot.documents.compression.endpoint import EndpointCompressor
from contextpilot.documents.compression.extractive import ExtractiveCompressor
from contextpilot.documents.compression.llmlingua import DEFAULT_MODEL, LLMLinguaCompressor
from contextpilot.settings import Settings

__all__ = ["Compressor", "ExtractiveCompressor", "make_compressor"]

_SERVICE = "compressor"


class Compressor(Protocol):
    async def compress(self, text: str, percent: float) -> str:
        """Keep up to `percent` (above 0, at most 100) of the text's words, to the nearest word and never none."""
        ...


def make_compressor(settings: Settings, keys: Keys, usage: Usage) -> Compressor:
    chosen = settings.compression
    if chosen.backend == "llmlingua":
        return LLMLinguaCompressor(chosen.model or DEFAULT_MODEL, Retrier(_SERVICE, settings.retry, usage))
    if chosen.backend == "endpoint":
        return EndpointCompressor(Endpoint(_SERVICE, chosen, keys, settings.retry, usage), chosen)
    return ExtractiveCompressor()
