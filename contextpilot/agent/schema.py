"""Builds a tool's OpenAI schema, without the parts of pydantic's that only cost tokens."""

from typing import Any

from contextpilot.agent.tool import Tool
from contextpilot.errors import UserError

_DROPPED = ("title", "$defs", "$ref")


def tool_schema(tool: Tool) -> dict[str, Any]:
    full = tool.arguments.model_json_schema()
    definitions = full.get("$defs", {})

    def compact(node: Any, inside: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [compact(item, inside) for item in node]
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            name = node["$ref"].rpartition("/")[2]
            if name in inside:
                raise UserError(f"The arguments of the tool {tool.name} are recursive: {name} contains itself.")
            return compact(definitions[name] | _without(node, *_DROPPED), (*inside, name))
        if "anyOf" in node:
            options = [option for option in node["anyOf"] if option != {"type": "null"}]
            if len(options) == 1:
                return compact(options[0] | _without(node, "anyOf"), inside)
            node = node | {"anyOf": options}
        kept = {}
        for keyword, value in _without(node, *_DROPPED).items():
            if keyword == "properties":  # Its keys are the arguments' names, which may well be "title".
                kept[keyword] = {name: compact(field, inside) for name, field in value.items()}
            elif keyword == "default":
                if value not in (None, "", []):
                    kept[keyword] = value
            elif (keyword, value) != ("additionalProperties", False):
                kept[keyword] = compact(value, inside)
        return {"type": kept["type"], **kept} if "type" in kept else kept

    # The model's docstring is for programmers.
    parameters = _without(compact(full, ()), "description")
    return {
        "type": "function",
        "function": {"name": tool.name, "description": tool.description, "parameters": parameters},
    }


def _without(node: dict[str, Any], *keywords: str) -> dict[str, Any]:
    return {keyword: value for keyword, value in node.items() if keyword not in keywords}
