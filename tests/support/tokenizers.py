"""SmolLM2's tokenizer with Qwen's control tokens, and real chat templates to go with it."""

import copy
from functools import cache
from pathlib import Path

from transformers import AutoTokenizer

from contextpilot.agent.agent import Agent
from contextpilot.files import CONFIG_DIR
from contextpilot.rendering.renderer import Renderer
from contextpilot.settings import AgentSettings

_REAL_TEMPLATES = Path(__file__).parents[2] / ".runtime/trl/trl/chat_templates"
QWEN_CONTROLS = ("<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>", "<think>", "</think>")
FEW_TOOLS = ("plan", "buildIndex", "searchEngine", "readChunk", "note", "deleteContext", "finish")
# A style is a template and its arguments.
STYLES = {
    "qwen3": ("qwen3", {}),
    "qwen3-no-thinking": ("qwen3", {"enable_thinking": False}),
    "qwen2.5": ("qwen2_5", {}),
    "ours": ("ours", {}),
}


def template_text(name):
    """Ours, or a model's as trl ships it."""
    if name == "ours":
        return (CONFIG_DIR / "chat_template.jinja").read_text(encoding="utf-8")
    if not _REAL_TEMPLATES.is_dir():
        raise FileNotFoundError("The real chat templates are missing: run `bash sh/install_chat_templates.sh`.")
    return (_REAL_TEMPLATES / f"{name}.jinja").read_text(encoding="utf-8")


@cache
def _smol_with_qwen_controls():
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer.add_tokens(list(QWEN_CONTROLS))
    return tokenizer


def tokenizer_with(template):
    tokenizer = copy.copy(_smol_with_qwen_controls())
    tokenizer.chat_template = template_text(template)
    return tokenizer


@cache
def agent_with(tools=FEW_TOOLS):
    return Agent(AgentSettings(tools=tools, system_prompt_file=str(CONFIG_DIR / "short_system_prompt.txt")))


@cache
def _renderer(style, tools):
    template, arguments = STYLES[style]
    return Renderer(tokenizer_with(template), agent_with(tools).tool_schemas, arguments)


def renderer_for(style="qwen3", tools=FEW_TOOLS):
    return _renderer(style, tools)
