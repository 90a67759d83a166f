"""Sorts an OpenAI-compatible server's errors by cause: a wrong setting, this one request, or an outage."""

import re
from typing import TYPE_CHECKING, NamedTuple

from contextpilot.clients.keys import Keys
from contextpilot.clients.retry import TryAgain, retry_after
from contextpilot.errors import RefusedError, ServiceError, UserError
from contextpilot.settings.services import EndpointSettings

if TYPE_CHECKING:
    from openai import APIStatusError

_QUOTED_CHARS = 300
_TOO_LONG = (
    r"context[ _]?(length|window|limit)|(exceeds?|larger than) the (\w+ ){0,2}context[ _]size|exceed_context_size",
    r"max(imum)? (model|allowed|sequence|input|prompt) length|string_above_max_length",
    r"max_tokens must be at least 1, got -",  # Older vLLM, where the prompt leaves no room.
    r"\b(prompt|inputs?|messages?|string|text|request|entity|payload|body)( \([^)]*\))? (is |are )?too (long|large)",
    r"\b(prompt|input) (tokens?|length)\b.{0,40} exceeds?\b|`inputs` (tokens|must have less)",
    r"range of input length|exceeded (the )?model token limit|too many tokens: ",
)
_FILTERED = (
    r"content[ _]?(filter|policy|management policy|moderation|exists risk)|ResponsibleAIPolicy|data_inspection_failed",
    r"\b(prompt|input|message|content|request) (was|is|has been) flagged|invalid_prompt",
)
_ABOUT_CONTENT = re.compile("|".join(_TOO_LONG + _FILTERED), re.I)
# A filter that is down names itself too.
_ABOUT_OUTAGE = re.compile(r"unavailable|timed out|overloaded|try again later|content_filter_error", re.I)
# An error may go on to quote the request, and with it a model's words, so these match only at its start.
_ABOUT_KEY = re.compile(r"(invalid|incorrect|missing) api.key|api.key (is )?(not valid|invalid)", re.I)
_ABOUT_MODEL = re.compile(r"(invalid|unknown) model|(the )?model\b.{0,200}(not exist|not found)", re.I)


class SettingNames(NamedTuple):
    """What the user types to set an endpoint."""

    address: str
    model: str
    key: str


SETTING_NAMES = {
    "policy": SettingNames("POLICY_BASE_URL", "POLICY_MODEL", "POLICY_API_KEY"),
    "judge": SettingNames("OPENAI_BASE_URL", "OPENAI_MODEL", "OPENAI_API_KEY"),
    "compressor": SettingNames(
        "contextpilot.compression.base_url", "contextpilot.compression.model", "COMPRESSION_API_KEY"
    ),
    "embeddings": SettingNames(
        "contextpilot.embeddings.base_url", "contextpilot.embeddings.model", "EMBEDDINGS_API_KEY"
    ),
}


def error_for(
    reply: "APIStatusError", service: str, settings: EndpointSettings, keys: Keys, *, sent: set[str], has_worked: bool
) -> Exception:
    """Return the exception to raise, for a request with the fields `sent`.

    Once a request has worked, a vague error is not blamed on the settings.
    """
    names, status, code = SETTING_NAMES[service], reply.status_code, reply.code
    message, wait = _message_of(reply.body, keys), retry_after(reply.response.headers.get("retry-after"))
    server, said = f"The {service} at {settings.base_url}", f"HTTP {status}: {message}"
    if status == 401 or code == "invalid_api_key" or (status == 400 and _ABOUT_KEY.match(message)):
        # Its message is left out, since OpenAI's shows both ends of the key.
        return UserError(f"{server} wants another key (HTTP {status}). Set {names.key}.")
    if _refuses_content(status, str(code), message):
        return RefusedError(service, f"the request was refused for its length or content ({said})")
    if status in (408, 409, 425, 429) or (status >= 500 and status != 501):
        return TryAgain(said, wait)
    if code == "model_not_found" or reply.param == "model" or _ABOUT_MODEL.match(message):
        return UserError(f"{server} does not serve {settings.model!r} ({said}). Check {names.model}.")
    if status < 400 or status in (404, 405, 501):
        if has_worked:
            # A proxy says this while the server behind it restarts.
            return TryAgain(said, wait)
        return UserError(
            f"{server} does not offer this API ({said}). Check {names.address}, which usually ends in /v1, "
            f"and {names.model}."
        )
    if not has_worked and status == 403:
        return UserError(f"{server} denies access ({said}). Check {names.key} and {names.model}.")
    if not has_worked and str(reply.param) in sent - {"messages", "input", "prompt"}:
        advice = _advice(str(reply.param)) if service == "policy" else ""
        return UserError(f"{server} refuses the request option `{reply.param}` ({said}).{advice}")
    return ServiceError(service, f"the request was refused ({said})")


def _message_of(error: object, keys: Keys) -> str:
    """Quote `error`, which is the body's `error` field, or else the whole body: an object or text."""
    fields = error if isinstance(error, dict) else {}
    message = keys.hide_in(str(fields.get("message") or fields.get("detail") or error or "no message"))
    return " ".join(message.split())[:_QUOTED_CHARS]


def _refuses_content(status: int, code: str, message: str) -> bool:
    """Whether a working server would refuse this request every time, and take a shorter or milder one."""
    words = f"{code} {message}"
    if status == 429:
        # OpenAI's words for one request that alone exceeds the tokens allowed in a minute.
        return message.startswith("Request too large")
    if status == 500 and _ABOUT_OUTAGE.search(words):
        return False
    return status == 413 or (status in (400, 403, 422, 500) and bool(_ABOUT_CONTENT.search(words)))


def _advice(option: str) -> str:
    if option == "max_tokens":
        return " Try contextpilot.policy.limit_field=max_completion_tokens."
    return "" if option == "tools" else f" To leave it out, add +contextpilot.policy.options.{option}=null."
