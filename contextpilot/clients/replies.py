"""The fields that we read of an OpenAI-compatible server's replies. The library does not validate them."""

from typing import Generic, Self, TypeVar

from pydantic import BaseModel, FiniteFloat, NonNegativeInt, ValidationError

from contextpilot.clients.retry import TryAgain
from contextpilot.errors import first_problem


class _TokenUsage(BaseModel):
    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None


class Reply(BaseModel):
    usage: _TokenUsage | None = None

    @classmethod
    def parse(cls, body: bytes) -> Self:
        try:
            return cls.model_validate_json(body)
        except ValidationError as error:
            raise TryAgain(f"the reply is not in OpenAI's format ({first_problem(error)})") from None


class BaseChoice(BaseModel):
    finish_reason: str | None = None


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
