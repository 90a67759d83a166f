"""What the agent sees: its tools, prompt, chat template and document chunks."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from contextpilot.settings.references import built_in_or_reference
from contextpilot.settings.section import Section


class AgentSettings(Section):
    tools: tuple[str, ...] | None = Field(default=None, description="Names of the tools on offer; null offers all.")
    extra_tools: tuple[str, ...] = Field(default=(), description="Your own tools, each as `module:attribute`.")
    gating: bool = Field(
        default=False, description="Offer only the tools that may come next, and require a call. `eval` turns it on."
    )
    memory_layout: Literal["first", "last"] = Field(
        default="first", description="Stored keys are listed after the question, or `last`, after the latest result."
    )
    system_prompt_file: str | None = Field(default=None, description="Replaces configs/contextpilot_system_prompt.txt.")
    tool_descriptions_file: str | None = Field(default=None, description="OpenAI tools JSON, or verl's tool YAML.")
    stubs_file: str | None = Field(
        default=None, description="YAML or JSON with the texts that stand in edited messages."
    )
    style: Literal["ours", "brief", "released"] = Field(
        default="ours",
        description="`brief` shortens search and read results. `released` is the agent of the paper's checkpoints.",
    )

    @property
    def has_released_harness(self) -> bool:
        return self.gating and self.style == "released"


class TemplateSettings(Section):
    file: str | None = Field(default=None, description="A Jinja chat template that replaces the model's.")
    arguments: dict[str, bool | int | str] = Field(
        default={}, description="Template variables, such as `enable_thinking`."
    )
    call_format: Annotated[str, built_in_or_reference("auto", "json", "qwen_xml", "llama3", "gemma4")] = Field(
        default="auto", description="`json`, `qwen_xml`, `llama3`, `gemma4` or `module:attribute`; `auto` finds it."
    )


class DocumentSettings(Section):
    chunk_tokens: PositiveInt = Field(default=4000, description="A chunk's size.")
    chunk_slack: float = Field(
        default=0.1, ge=0, lt=1, description="The share that it may lose to end with a paragraph or sentence."
    )
    search_hits: PositiveInt = Field(default=10, description="Chunks that a search returns.")
    word_fallback: bool = Field(default=True, description="A phrase that finds nothing is searched for by its words.")
    highlights: NonNegativeInt = Field(default=2, description="Highlights for each hit.")
    highlight_chars: PositiveInt = Field(default=512, description="The rough length of a highlight.")
    cached_documents: PositiveInt = Field(default=32, description="Chunked and indexed documents that a worker keeps.")
    cached_megabytes: PositiveInt = Field(default=32, description="The most text that those hold, the newest aside.")
