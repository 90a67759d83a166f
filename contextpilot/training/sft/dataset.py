"""The rows that verl's SFT trainer iterates, already tokenized and masked, and their order."""

import random
from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from typing import Any

import pyarrow.parquet as pq
import torch
from torch.utils.data import Dataset, Sampler


class RowDataset(Dataset):
    def __init__(self, parquet_files: str, **_: Any) -> None:
        self._table = pq.read_table(parquet_files)

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        row = {name: torch.tensor(self._table[name][index].as_py()) for name in ("input_ids", "loss_mask")}
        return row | {"position_ids": torch.arange(len(row["input_ids"]))}

    def episodes(self) -> list[list[int]]:
        """Group the rows' indices by episode. Episodes of one task count as one, since they share prefixes too."""
        task_ids = self._table["task_id"].to_pylist()
        return [list(rows) for _, rows in groupby(range(len(task_ids)), key=task_ids.__getitem__)]


class EpisodeSampler(Sampler):
    """Shuffles whole episodes, so that rows which share a prefix meet in one batch and on one rank."""

    def __init__(self, episodes: Sequence[Sequence[int]], batch_size: int, rank: int, ranks: int) -> None:
        self._episodes = episodes
        self._batch_size = batch_size
        self._batches = sum(map(len, episodes)) // batch_size
        self._share = batch_size // ranks
        self._rank = rank
        self._epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return self._batches * self._share

    def __iter__(self) -> Iterator[int]:
        shuffled = random.Random(self._epoch).sample(self._episodes, len(self._episodes))
        rows = list(chain.from_iterable(shuffled))
        for batch in range(self._batches):
            start = batch * self._batch_size + self._rank * self._share
            yield from rows[start : start + self._share]
