"""The services' addresses, timeouts and retries. Their API keys are not settings: see `clients.keys`."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, JsonValue, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from contextpilot.settings.section import Section


def _check_address(address: str) -> str:
    if "@" in address:
        raise ValueError("an address may not hold a login, since settings are printed and saved; use its variable")
    parts = urlsplit(address if "://" in address else f"//{address}")
    if "api-version" in parts.query:
        raise ValueError(
            "must have no query; Azure's address for this API is https://RESOURCE.openai.azure.com/openai/v1"
        )
    if parts.scheme not in ("", "http", "https") or not parts.hostname or parts.port == 0 or parts.query:
        raise ValueError("must be a host or an http(s) address with no query")
    return address


def _check_url(url: str) -> str:
    if not _check_address(url).startswith(("http://", "https://")):
        raise ValueError("must start with http:// or https://")
    return url


def _without(*reserved: str) -> AfterValidator:
    """Refuse request options that would replace fields that we set."""

    def check(options: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if taken := sorted(options.keys() & reserved):
            raise ValueError(f"options may not set {', '.join(taken)}")
        return options

    return AfterValidator(check)


ChatOptions = Annotated[dict[str, JsonValue], _without("model", "messages", "stream")]
PolicyOptions = Annotated[ChatOptions, _without("prompt", "n", "tools", "stop_token_ids", "return_token_ids")]
Address = Annotated[str, AfterValidator(_check_address)]
Url = Annotated[str, AfterValidator(_check_url)]


class RetrySettings(Section):
    attempts: PositiveInt = Field(default=8, description="Tries of one request before its episode is unscored.")
    first_wait: NonNegativeFloat = Field(default=1.0, description="Seconds before the second try; each wait doubles.")
    longest_wait: NonNegativeFloat = Field(default=30.0, description="The most that a wait grows to.")
    longest_retry_after: NonNegativeFloat = Field(
        default=300.0, description="A server's `Retry-After` is obeyed up to this; a longer one fails the request."
    )


class SearchSettings(Section):
    backend: Literal["auto", "embedded", "elasticsearch"] = Field(
        default="auto", description="`auto` is the server if a host or a port is set. `device=cuda` picks the server."
    )
    host: Address | None = Field(default=None, description="A name or an http(s) address; null is localhost.")
    port: int | None = Field(default=None, gt=0, lt=65536, description="Null is the address's own, or else 9200.")
    index_prefix: str = Field(
        default="contextpilot", pattern=r"^[a-z0-9][a-z0-9_.-]{0,99}$", description="Starts the name of each index."
    )
    ca_cert: str | None = Field(default=None, description="A CA file to verify the server with.")
    live_indexes: PositiveInt = Field(default=500, description="Past this many indexes, the longest unused go.")
    timeout: PositiveFloat = Field(default=60.0, description="Seconds for one request.")

    @property
    def on_server(self) -> bool:
        return self.backend == "elasticsearch" or (self.backend == "auto" and bool(self.host or self.port))


class EndpointSettings(Section):
    base_url: Url | None = Field(default=None, description="An OpenAI-compatible server. There is no default.")
    model: str | None = Field(default=None, description="The model's name there.")
    concurrency: PositiveInt = Field(default=32, description="Requests at once, shared out among the agent workers.")
    timeout: PositiveFloat = Field(default=120.0, description="Seconds for one request.")


class JudgeSettings(EndpointSettings):
    prompt_file: str | None = Field(default=None, description="Replaces configs/judge_prompt.txt.")
    options: ChatOptions = Field(default={}, description="More fields of each request, such as `temperature`.")
    cached_verdicts: PositiveInt = Field(default=100_000, description="Verdicts that a worker keeps.")


class CompressionSettings(EndpointSettings):
    backend: Literal["extractive", "llmlingua", "endpoint"] = Field(
        default="extractive", description="What `compressContext` runs."
    )
    model: str | None = Field(default=None, description="The endpoint's model, or LLMLingua-2's Hub id or folder.")
    prompt_file: str | None = Field(default=None, description="Replaces configs/compression_prompt.txt.")
    options: ChatOptions = Field(default={}, description="More fields of each request, such as `temperature`.")

    @model_validator(mode="after")
    def _check_endpoint(self) -> Self:
        if self.backend == "endpoint" and not (self.base_url and self.model):
            raise ValueError("the endpoint back end needs base_url and model")
        return self


class EmbeddingSettings(EndpointSettings):
    max_bytes: int = Field(default=2000, ge=16, description="A memory is embedded up to this many bytes of UTF-8.")

    @model_validator(mode="after")
    def _check_endpoint(self) -> Self:
        if bool(self.base_url) != bool(self.model):
            raise ValueError("base_url and model must be set together")
        return self


class UnscoredSettings(Section):
    limit: float = Field(default=0.25, ge=0, le=1, description="A run stops past this share of its recent episodes.")
    window: PositiveInt = Field(default=200, description="Episodes that count as recent, branches included.")
    minimum: PositiveInt = Field(default=20, description="Episodes to see before the limit applies.")

    @model_validator(mode="after")
    def _check_window(self) -> Self:
        self._require_order("minimum", "window")
        return self
