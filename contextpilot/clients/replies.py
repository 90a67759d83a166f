"""The fields that we read of an OpenAI-compatible server's replies. The library does not validate them."""

import re
from typing import Generic, TypeVar

from pydantic import BaseModel, FiniteFloat, JsonValue, NonNegativeInt

from contextpilot.clients.retry import TryAgain

_ENDINGS = {
    "whole": r"stop(_sequence|ped)?|tool_(calls?|use)|function_call|eos(_token)?|end(_turn)?|completed?|finished",
    # These are the model's own doing, and its reply stands as it is.
    "limit": r"length|model_length|max_(output_)?tokens|repetition",
    "broken_call": r".*(malformed_function_call|unexpected_tool_call)",
    "blocked": r"content_filter.*|sensitive|.*safety|recitation|refusal|block(ed|list)|prohibited_content|guardrail.*",
    "gave_up": r"abort(ed)?|cancel+ed|(\w+_)?error|time_?out|insufficient_system_resource|.*overload(ed)?",
}


class _TokenUsage(BaseModel):
    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None


class Reply(BaseModel):
    usage: _TokenUsage | None = None


def holds_error(reply: JsonValue) -> bool:
    """Whether a reply of 200 is an error, as gateways such as OpenRouter send one."""
    reply = reply[0] if isinstance(reply, list) and reply else reply
    if not isinstance(reply, dict):
        return False
    has_result = reply.get("choices") or reply.get("data")
    has_words = any(map(reply.get, ("message", "detail", "base_resp")))
    return bool(reply.get("error")) or (has_words and not has_result)


class BaseChoice(BaseModel):
    finish_reason: str | None = None
    error: JsonValue = None
    prompt_tokens: int | None = None
    """The prompt's size as the server counts it, copied from the reply's `usage`."""

    @property
    def ending(self) -> str:
        """What the finish reason means: a key of `_ENDINGS`, or `unknown`."""
        reason = (self.finish_reason or "stop").strip().lower()
        return next((name for name, pattern in _ENDINGS.items() if re.fullmatch(pattern, reason)), "unknown")


C = TypeVar("C", bound=BaseChoice)


class Choices(Reply, Generic[C]):
    choices: list[C]


class _ContentPart(BaseModel):
    type: str = "text"
    text: str | None = None


class ChatMessage(BaseModel):
    content: str | list[_ContentPart] | None = None
    refusal: str | None = None

    @property
    def text(self) -> str:
        """The content. Where it comes in parts, those that hold reasoning are left out."""
        if isinstance(self.content, list):
            return "".join(part.text or "" for part in self.content if part.type in ("text", "output_text"))
        return self.content or ""


class ChatChoice(BaseChoice):
    message: ChatMessage = ChatMessage()


class _Embedding(BaseModel):
    index: int = 0
    embedding: list[FiniteFloat]


class EmbeddingsReply(Reply):
    data: list[_Embedding]

    def vectors(self, count: int) -> list[list[float]]:
        vectors = [item.embedding for item in sorted(self.data, key=lambda item: item.index)]
        if len(vectors) != count:
            raise TryAgain(f"the reply has {len(vectors)} embeddings for {count} texts")
        if not vectors[0] or any(len(vector) != len(vectors[0]) for vector in vectors):
            raise TryAgain("the reply's embeddings are empty or differ in length")
        return vectors
