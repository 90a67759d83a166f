"""The dataset that verl's SFT trainer iterates: rows that are already tokenized and masked."""

from typing import Any

import pyarrow.parquet as pq
import torch
from torch.utils.data import Dataset


class RowDataset(Dataset):
    def __init__(self, parquet_files: str, **_: Any) -> None:
        self._table = pq.read_table(parquet_files)

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        row = {name: torch.tensor(self._table[name][index].as_py()) for name in ("input_ids", "loss_mask")}
        return row | {"position_ids": torch.arange(len(row["input_ids"]))}
