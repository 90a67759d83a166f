"""Lines of JSON between the runs of two nodes."""

import asyncio
import json
import socket
from typing import Any

_KEEP_ALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 4}


def say(writer: asyncio.StreamWriter, **fields: Any) -> None:
    writer.write(json.dumps(fields).encode() + b"\n")


async def hear(reader: asyncio.StreamReader) -> dict[str, Any]:
    """Empty once the other end has gone, or if it is not one of our runs."""
    try:
        fields = json.loads(await reader.readline())
    except (OSError, ValueError):
        return {}
    return fields if isinstance(fields, dict) else {}


def watch_peer(writer: asyncio.StreamWriter) -> asyncio.StreamWriter:
    """A node that loses power closes nothing. This way it is missed within two minutes."""
    connection = writer.get_extra_info("socket")
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEP_ALIVE.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return writer
