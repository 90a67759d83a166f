"""`contextpilot eval`. Its trials are those of the `batch` section."""

from pydantic import Field, PositiveInt

from contextpilot.settings.section import Section


class EvaluationSettings(Section):
    file: str | None = Field(default=None, description="The tasks to evaluate on, in any layout that is read.")
    baseline: bool = Field(default=False, description="Also ask each question with no tools, on the cut document.")
    baseline_tokens: PositiveInt | None = Field(
        default=None, description="The baseline's prompt size; null is `limits.context_tokens` less `turn_tokens`."
    )
