"""`agent.style=brief`: results without the fields that an agent can do without.

Around a small chunk, those fields take as many tokens as its text.
"""

from collections.abc import Mapping
from typing import Any

from contextpilot.agent.tool import Tool, reshaped

_TOOLS = ("buildIndex", "searchEngine", "readChunk", "readMultiChunks")
_LEFT_OUT = ("index_id", "first_chunk_id", "total_chunks", "keywords", "relevance_score", "start_pos", "end_pos")
_LEFT_OUT_IF_EMPTY = ("highlights", "section_hint")


def with_brief_results(tools: Mapping[str, Tool]) -> dict[str, Tool]:
    return {name: _briefer(tool) if name in _TOOLS else tool for name, tool in tools.items()}


def _briefer(tool: Tool) -> Tool:
    return reshaped(tool, lambda result, args, context: _brief(result))


def _brief(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_brief, value))
    if isinstance(value, dict):
        return {key: _brief(item) for key, item in value.items() if _is_shown(key, item)}
    return value


def _is_shown(key: str, value: Any) -> bool:
    return bool(value) if key in _LEFT_OUT_IF_EMPTY else key not in _LEFT_OUT
