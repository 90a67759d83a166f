"""What we read of an OpenAI-compatible server's replies. The library does not check them."""

from typing import Self

from pydantic import BaseModel, FiniteFloat, NonNegativeInt, ValidationError

from contextpilot.clients.retry import TryAgain


class _Tokens(BaseModel):
    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None


class Reply(BaseModel):
    usage: _Tokens | None = None

    @classmethod
    def parse(cls, body: bytes) -> Self:
        try:
            return cls.model_validate_json(body)
        except ValidationError as error:
            first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "its body"
        raise TryAgain(f"the reply is not in OpenAI's format ({place}: {first['msg']})")


class _Message(BaseModel):
    content: str | None = None
    refusal: str | None = None


class _Choice(BaseModel):
    message: _Message = _Message()
    finish_reason: str | None = None


class ChatReply(Reply):
    choices: list[_Choice]

    @property
    def filtered(self) -> bool:
        return any(choice.finish_reason == "content_filter" or choice.message.refusal for choice in self.choices)

    def text(self, accept_cut_off: bool) -> str:
        if not self.choices:
            raise TryAgain("the reply has no choices")
        choice = self.choices[0]
        if choice.finish_reason in ("abort", "error"):
            raise TryAgain("the server broke off its reply")
        if choice.finish_reason == "length" and not accept_cut_off:
            raise TryAgain("the reply was cut off by a token limit")
        if choice.message.content is None:
            raise TryAgain("the reply has no content")
        return choice.message.content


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
