"""The dataset that verl iterates. A row names its document, which a worker reads for itself."""

from collections.abc import Sequence
from typing import Any

from torch.utils.data import Dataset

from contextpilot.training.inputs import load_tasks


class TaskDataset(Dataset):
    def __init__(self, data_files: str | Sequence[str], config: Any, max_samples: int = -1, **_: Any) -> None:
        self.tasks = load_tasks(data_files, config.document_dir, max_samples, getattr(config, "columns", None))

    def __len__(self) -> int:
        return len(self.tasks)

    def __getitem__(self, index: int) -> dict[str, Any]:
        task = self.tasks[index]
        # verl counts a batch by its `raw_prompt`. The list keeps tensordict from unpacking the dataclass.
        return {"raw_prompt": task.question, "task": [task]}
