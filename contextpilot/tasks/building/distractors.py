"""Fills a document with passages that its question does not need."""

import random
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache

from contextpilot.errors import UserError
from contextpilot.tasks.building.passages import LeftOut, Paragraph

# After this many passages in a row that are too long for what is left, a document counts as full.
_MISSES = 64
_LEAST_SHARE = 0.9


class Distractors:
    """Pools of passages. A document draws on a pool only once it holds all of the pools before it."""

    def __init__(self, count_tokens: Callable[[str], int], *, allow_shorter: bool) -> None:
        self._allow_shorter = allow_shorter
        self._pools: list[list[Paragraph]] = []
        self._seen: set[str] = set()
        # With a passage after it, since tokenizers count a blank line otherwise at the end of a text.
        self._size = cache(lambda passage: count_tokens(f"{passage}\n\nA") - 1)

    def add_pool(self) -> None:
        self._pools.append([])

    def add(self, paragraphs: Iterable[Paragraph]) -> None:
        for paragraph in paragraphs:
            if paragraph.text not in self._seen:
                self._seen.add(paragraph.text)
                self._pools[-1].append(paragraph)

    def document(self, needed: Sequence[str], without: Collection[str], tokens: int, chance: random.Random) -> str:
        """Shuffle the needed passages among others, into a document of at most `tokens` and nearly that many."""
        room = tokens - sum(map(self._size, needed))
        if room < 0:
            raise LeftOut(f"their evidence alone is longer than {tokens:,} tokens")
        passages, misses = list(needed), 0
        for paragraph in self._in_random_order(chance):
            if paragraph.text in without:
                continue
            size = self._size(paragraph.passage)
            if size <= room:
                passages.append(paragraph.passage)
                room, misses = room - size, 0
            else:
                misses += 1
            if misses >= _MISSES and room <= (1 - _LEAST_SHARE) * tokens:
                break
        if room > (1 - _LEAST_SHARE) * tokens and not (misses or self._allow_shorter):
            raise UserError(
                f"All the passages together fill only {tokens - room:,} of the {tokens:,} tokens. "
                "Lower --tokens, add more text with --distractors FILE, or pass --allow-shorter."
            )
        chance.shuffle(passages)
        return "\n\n".join(passages)

    def _in_random_order(self, chance: random.Random) -> Iterator[Paragraph]:
        """Shuffle as the passages are asked for, so that a short document does not pay for a large pool."""
        for pool in self._pools:
            for index in range(len(pool)):
                other = chance.randrange(index, len(pool))
                pool[index], pool[other] = pool[other], pool[index]
                yield pool[index]
