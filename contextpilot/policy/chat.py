"""The policy for any OpenAI-compatible server with tool calls."""

from typing import Any

from contextpilot.clients.endpoint import Endpoint
from contextpilot.clients.replies import BaseChoice, Choices
from contextpilot.clients.retry import TryAgain
from contextpilot.policy.chat_messages import RepliedMessage, chat_messages
from contextpilot.policy.policy import FINISH, Completion, Request, with_options
from contextpilot.rendering.renderer import Renderer
from contextpilot.settings import Sampling
from contextpilot.settings.policy import PolicySettings

# Some servers read a seed as a signed 32-bit number.
_SEEDS = 1 << 31
_LAST_TURN = "This is your last turn. Call finish with your best answer."


class _TurnChoice(BaseChoice):
    message: RepliedMessage


def _read_message(choice: _TurnChoice) -> RepliedMessage:
    """Return the choice's message. One that reached its token limit is the model's own doing, and stands as it is."""
    if choice.finish_reason == "tool_calls" and not (choice.message.tool_calls or choice.message.content):
        raise TryAgain("the reply announces a call and holds none")
    # A model that says nothing gives an empty text. No text at all is the server's doing.
    if choice.finish_reason != "length" and choice.message.is_blank:
        raise TryAgain("the reply has null content and no call")
    return choice.message


class ChatPolicy:
    def __init__(self, endpoint: Endpoint, settings: PolicySettings, sampling: Sampling, renderer: Renderer) -> None:
        self._endpoint = endpoint
        self._settings = settings
        self._sampling = sampling
        self._renderer = renderer
        self._reasoning_field: str | None = None

    async def complete(self, request: Request) -> Completion:
        body = self.body(request)
        message = await self._endpoint.generate("/chat/completions", body, Choices[_TurnChoice], _read_message)
        parsed = message.as_turn()
        if parsed.message.reasoning and self._settings.send_reasoning:
            # Servers refuse each other's fields, so reasoning goes back the way it came.
            self._reasoning_field = message.reasoning_field
        return Completion(self._renderer.encode_turn(parsed.message), (), 0.0, parsed)

    def body(self, request: Request) -> dict[str, Any]:
        """Build the request from the fields of OpenAI's own API, which has no `top_k`."""
        body: dict[str, Any] = {
            "messages": chat_messages(request.messages, self._reasoning_field),
            "temperature": self._sampling.temperature,
            "top_p": self._sampling.top_p,
            "seed": request.seed % _SEEDS,
            self._settings.limit_field: request.max_tokens,
        }
        tools = self._renderer.tool_schemas if request.tools is None else request.tools
        if request.require_answer:
            # Not every server takes a `tool_choice` that names the tool.
            tools = [schema for schema in tools if schema["function"]["name"] == FINISH]
            body["messages"].append({"role": "user", "content": _LAST_TURN})
        if tools:
            body["tools"] = tools
            if request.require_call:
                body["tool_choice"] = "required"
        body = with_options(body, self._settings.options)
        if not tools:
            # OpenAI refuses these in a request with no tools.
            body = with_options(body, {"tool_choice": None, "parallel_tool_calls": None})
        return body
