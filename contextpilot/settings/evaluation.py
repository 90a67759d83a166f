"""`contextpilot eval`. Its trials are those of the `batch` section."""

from typing import Literal

from pydantic import Field, PositiveInt

from contextpilot.settings.section import Section

BaselineName = Literal["truncate", "retrieve", "window", "memory"]


class EvaluationSettings(Section):
    file: str | None = Field(default=None, description="The tasks to evaluate on, in any layout that is read.")
    baselines: tuple[BaselineName, ...] = Field(
        default=(), description="Any of `truncate`, `retrieve`, `window` and `memory`, to compare the agent with."
    )
    baseline: bool = Field(default=False, description="Adds `truncate` to the baselines.")
    baseline_tokens: PositiveInt | None = Field(
        default=None, description="A baseline's prompt size; null is `limits.context_tokens` less `turn_tokens`."
    )

    def chosen_baselines(self) -> list[str]:
        return list(dict.fromkeys([*["truncate"] * self.baseline, *self.baselines]))
