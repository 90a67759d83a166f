"""The columns of a task table that is in no known layout."""

from pydantic import Field

from contextpilot.settings.section import Section


class ColumnSettings(Section):
    question: str | None = Field(default=None, description="The column of a task table that holds the question.")
    answer: str | None = Field(default=None, description="The one with the answer, or a list of answers.")
    document: str | None = Field(default=None, description="The one with the document's text.")
    document_path: str | None = Field(default=None, description="The one with the path of the document's file.")
    options: str | None = Field(default=None, description="The one with a list of options.")
    id: str | None = Field(default=None, description="The one with the task's id.")
    category: str | None = Field(default=None, description="The one with the task's category.")

    def named(self) -> dict[str, str]:
        return self.model_dump(exclude_none=True)
