"""Loads and checks the tools that the settings name, built-in and custom, and builds their schemas."""

import inspect
import re
from collections.abc import Sequence
from typing import Any

from contextpilot.agent.arguments import Arguments
from contextpilot.agent.mistake import choices
from contextpilot.agent.tool import Tool
from contextpilot.agent.tools import BUILT_IN
from contextpilot.agent.wording import load_tool_descriptions
from contextpilot.errors import UserError
from contextpilot.settings import AgentSettings
from contextpilot.settings.references import import_reference, is_reference

_DROPPED = ("title", "$defs", "$ref")


def tools_on_offer(settings: AgentSettings, given: Sequence[Tool] = ()) -> tuple[dict[str, Tool], list[dict[str, Any]]]:
    """Returns the tools by name and their schemas, in the same order. `given` ones are always on offer."""
    known = _known_tools(settings.extra_tools, given)
    path = settings.tool_descriptions_file
    described = load_tool_descriptions(path)
    for name in described:
        if name not in known:
            raise UserError(f"The tool descriptions {path} name the unknown tool '{name}'. {choices(name, known)}")
    names = list(described | known if settings.tools is None else settings.tools)
    names += [tool.name for tool in given if tool.name not in names]
    _check_offer(names, known)
    schemas = [_schema(known[name]) for name in names]
    for name, schema in zip(names, schemas, strict=True):
        if name in described:
            schema["function"] = _reworded(schema["function"], described[name], f"The tool descriptions {path}")
    return {name: known[name] for name in names}, schemas


def _known_tools(references: Sequence[str], given: Sequence[Tool]) -> dict[str, Tool]:
    custom = [(reference, _import_tool(reference)) for reference in references]
    custom += [(tool.name, tool) for tool in given]
    known = {tool.name: tool for tool in BUILT_IN}
    for label, tool in custom:
        if not inspect.iscoroutinefunction(tool.run):
            raise UserError(f"The extra tool {label} must be an `async def`.")
        if not (isinstance(tool.arguments, type) and issubclass(tool.arguments, Arguments)):
            raise UserError(f"The arguments of the extra tool {label} must subclass `contextpilot.agent.Arguments`.")
        if not re.fullmatch(r"[\w-]{1,64}", tool.name, re.ASCII):
            raise UserError(f"The name of the extra tool {label} must be 1 to 64 letters, digits, `_` or `-`.")
        if tool.name in known:
            raise UserError(f"The extra tool {label} is named {tool.name}, as another tool already is.")
        known[tool.name] = tool
    return known


def _import_tool(reference: str) -> Tool:
    if not is_reference(reference):
        raise UserError(f"The extra tool '{reference}' must be written as `module:attribute`.")
    tool = import_reference(reference, "extra tool")
    if not isinstance(tool, Tool):
        raise UserError(f"The extra tool {reference} is not a Tool. Decorate it with `contextpilot.agent.tool(...)`.")
    return tool


def _check_offer(names: Sequence[str], known: dict[str, Tool]) -> None:
    for name in names:
        if name not in known:
            raise UserError(f"agent.tools names the unknown tool '{name}'. {choices(name, known)}")
        if names.count(name) > 1:
            raise UserError(f"agent.tools names {name} twice.")
    if "finish" not in names:
        raise UserError("agent.tools must include finish: without it no episode can give an answer.")
    for name in names:
        for needed in known[name].needs:
            if needed not in names:
                raise UserError(f"agent.tools offers {name} without {needed}, which it needs.")


def _reworded(ours: dict[str, Any], theirs: dict[str, Any], source: str) -> dict[str, Any]:
    """Lays a description from a file over ours, and checks that a model which follows it makes valid calls."""
    function = theirs | {key: value for key, value in ours.items() if key not in theirs}
    accepted, offered = ours["parameters"]["properties"], function["parameters"].get("properties", {})
    for name in offered:
        if name not in accepted:
            takes = ", ".join(accepted) or "no arguments"
            raise UserError(f"{source} give {ours['name']} the argument '{name}', but it takes {takes}.")
    for name in ours["parameters"].get("required", ()):
        if name not in offered:
            raise UserError(f"{source} leave out the argument '{name}', which {ours['name']} requires.")
    return function


def _schema(tool: Tool) -> dict[str, Any]:
    """Builds a tool's OpenAI schema, without the parts of pydantic's that only cost tokens."""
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
