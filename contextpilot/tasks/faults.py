"""The faults of a file's rows, in a list that stays short however many rows are bad."""

from collections.abc import Hashable

_RARE_ROWS = 10


class RowFaults:
    """Past the first rows only a new cause is listed, so that one common fault does not hide a rare one."""

    def __init__(self, first_rows: float = 10) -> None:
        self._first_rows = first_rows
        self._listed: list[str] = []
        self._causes: set[Hashable] = set()
        self._unlisted = 0

    def add(self, problem: str, cause: Hashable) -> None:
        if len(self._listed) < self._first_rows + (0 if cause in self._causes else _RARE_ROWS):
            self._listed.append(problem)
            self._causes.add(cause)
        else:
            self._unlisted += 1

    def problems(self, more: str) -> list[str]:
        """`more` says what the rows that are only counted are."""
        return [*self._listed, f"{more}: {self._unlisted} more."] if self._unlisted else self._listed
