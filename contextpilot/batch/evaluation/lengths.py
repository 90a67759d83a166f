"""Groups tasks by the length of their documents."""

from collections import defaultdict
from collections.abc import Mapping
from math import log2

_SHORTEST = 1000


def by_length(document_tokens: Mapping[str, int | None]) -> dict[int, list[str]]:
    """Group task ids under the nearest of 1,000, 2,000, 4,000… tokens. Those of unknown length are left out."""
    groups = defaultdict(list)
    for task_id, tokens in document_tokens.items():
        if tokens is not None:
            doublings = round(log2(max(tokens, _SHORTEST) / _SHORTEST))
            groups[_SHORTEST << doublings].append(task_id)
    return dict(sorted(groups.items()))
