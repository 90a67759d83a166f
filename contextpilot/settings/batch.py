"""Trials outside training, and the filter that sums them up."""

from pathlib import Path

from pydantic import Field, NonNegativeInt, PositiveInt

from contextpilot.files import expand_home
from contextpilot.settings.section import Section


class BatchSettings(Section):
    project: str = Field(default="contextpilot", min_length=1, description="Names the default results folder.")
    results_dir: str | None = Field(default=None, description="The trials' folder; null is runs/<project>/<command>.")
    instances_file: str | None = Field(default=None, description="The ids to run, one a line; null or empty is all.")
    trials: PositiveInt = Field(default=4, description="Trials of each task.")
    concurrency: PositiveInt = Field(default=40, description="Trials that run at once.")

    def folder(self, command: str) -> Path:
        return expand_home(self.results_dir or f"runs/{self.project}/{command}")


class FilterSettings(Section):
    train_index: str | None = Field(default=None, description="The task file to filter.")
    output_index: str | None = Field(
        default=None, description="Gets the selected rows; null is selected.parquet in the results folder."
    )
    min_solved: NonNegativeInt = Field(default=1, description="A selected task is solved at least this often.")
    max_solved: NonNegativeInt | None = Field(
        default=None, description="And at most this often; null is one less than `batch.trials`."
    )
