"""SmolLM2's tokenizer with another family's control tokens, and real chat templates to go with it."""

import copy
import re
from functools import cache
from pathlib import Path

from transformers import AutoTokenizer

from contextpilot.agent.agent import Agent
from contextpilot.files import CONFIG_DIR
from contextpilot.rendering.renderer import Renderer
from contextpilot.settings import AgentSettings

_REAL_TEMPLATES = Path(__file__).parents[2] / ".runtime/trl/trl/chat_templates"
QWEN_CONTROLS = ("<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>", "<think>", "</think>")
# By the start of a template's name; any other has Qwen's.
FAMILY_CONTROLS = {
    "llama3": ("<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>", "<|eom_id|>", "<|python_tag|>"),
    "gemma4": (
        *("<|turn>", "<turn|>", "<|tool>", "<tool|>", "<|tool_call>", "<tool_call|>", '<|"|>'),
        *("<|tool_response>", "<tool_response|>", "<|channel>", "<channel|>", "<|think|>"),
    ),
}
FEW_TOOLS = ("plan", "buildIndex", "searchEngine", "readChunk", "note", "deleteContext", "finish")
# A style is a template and its arguments.
STYLES = {
    "qwen3": ("qwen3", {}),
    "qwen3-no-thinking": ("qwen3", {"enable_thinking": False}),
    "qwen2.5": ("qwen2_5", {}),
    "ours": ("ours", {}),
}
OTHER_FORMATS = {"qwen3.5": ("qwen3_5_think", {}), "llama3": ("llama3_1", {}), "gemma4": ("gemma4_v10", {})}


def template_text(name):
    """Ours, or a model's as trl ships it."""
    if name == "ours":
        return (CONFIG_DIR / "chat_template.jinja").read_text(encoding="utf-8")
    if name == "ours_as_released":
        return (CONFIG_DIR.parent / "tests/released/run/model/chat_template.jinja").read_text(encoding="utf-8")
    if not _REAL_TEMPLATES.is_dir():
        raise FileNotFoundError("The real chat templates are missing: run `bash sh/install_chat_templates.sh`.")
    return (_REAL_TEMPLATES / f"{name}.jinja").read_text(encoding="utf-8")


def template_names(pattern):
    """The names of trl's templates that start with this pattern."""
    return sorted(path.stem for path in _REAL_TEMPLATES.glob("*.jinja") if re.match(pattern, path.stem))


@cache
def _smol_with(controls):
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer.add_tokens(list(controls))
    return tokenizer


def tokenizer_with(template):
    tokenizer = copy.copy(_smol_with(FAMILY_CONTROLS.get(template[:6], QWEN_CONTROLS)))
    tokenizer.chat_template = template_text(template)
    return tokenizer


@cache
def agent_with(tools=FEW_TOOLS):
    return Agent(AgentSettings(tools=tools, system_prompt_file=str(CONFIG_DIR / "short_system_prompt.txt")))


@cache
def _renderer(style, tools):
    template, arguments = (STYLES | OTHER_FORMATS)[style]
    return Renderer(tokenizer_with(template), agent_with(tools).tool_schemas, arguments)


def renderer_for(style="qwen3", tools=FEW_TOOLS):
    return _renderer(style, tools)
