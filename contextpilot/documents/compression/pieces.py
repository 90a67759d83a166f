"""The words that a compression rate counts, the same for every back end."""

import re
from collections.abc import Iterable
from itertools import pairwise

from contextpilot.documents.words import MARKS, UNSPACED

# A word with its punctuation. The bound lets a run with no spaces, such as packed JSON, shrink as well.
_PIECE = re.compile(rf"(?:[{UNSPACED}]|[^\s{UNSPACED}]{{1,32}})[{MARKS}，。、；：！？”’」』）]*")


class Pieces:
    def __init__(self, text: str) -> None:
        self.text = text
        self.matches = list(_PIECE.finditer(text))

    def __len__(self) -> int:
        return len(self.matches)

    def budget(self, percent: float) -> int:
        """Return how many pieces to keep: at least one."""
        if not 0 < percent <= 100:
            raise ValueError(f"percent must be above 0 and at most 100, not {percent}")
        return max(1, round(len(self) * percent / 100))

    def join(self, indexes: Iterable[int]) -> str:
        """Join the pieces at these indexes, in the text's order and spelling."""
        kept = sorted(indexes)
        parts = [self.matches[kept[0]][0]]
        for previous, index in pairwise(kept):
            gap = self.text[self.matches[previous].end() : self.matches[index].start()]
            if index > previous + 1:
                gap = " " if re.search(r"\s", gap) else ""
            parts.append(gap + self.matches[index][0])
        return "".join(parts)
