"""Tool results as messages: a JSON object that ends with its own id and its caller's."""

import json
from typing import Any

from contextpilot.messages import Message

ID_KEYS = ("msg_id", "msg_id(invoking_assistant)")
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False)


def result_message(result: dict[str, Any], msg_id: int, turn_id: int) -> Message:
    ids = dict(zip(ID_KEYS, (msg_id, turn_id), strict=True))
    return Message("tool", _ENCODER.encode(result | ids))


def result_of(message: Message) -> dict[str, Any]:
    """What the tool returned, without the ids."""
    return {key: value for key, value in json.loads(message.content).items() if key not in ID_KEYS}
