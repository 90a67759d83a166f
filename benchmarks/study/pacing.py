"""Equal generated tokens for every arm: each step plays as many of its queries as its allowance pays for."""

from typing import Any

import transfer_queue as tq

from contextpilot.training.manager import AgentManager
from contextpilot.training.worker import PARTITION

_FIRST_QUERIES = 4  # Few, since no query's cost is known yet.


class Pacer:
    """What a step spends too much or too little is made up over the next few, so that batches stay even."""

    def __init__(self, tokens_per_step: int) -> None:
        self._tokens_per_step = tokens_per_step
        self._steps = self._queries = self._tokens = 0

    def queries(self, offered: int) -> int:
        if not self._steps:
            return min(offered, _FIRST_QUERIES)
        unspent = self._steps * self._tokens_per_step - self._tokens
        allowance = self._tokens_per_step + unspent / 4
        return min(offered, max(1, round(allowance * self._queries / self._tokens)))

    def record(self, queries: int, tokens: int) -> None:
        self._steps, self._queries, self._tokens = self._steps + 1, self._queries + queries, self._tokens + tokens


class PartialManager(AgentManager):
    def play_first(self, batch: Any, count: int) -> None:
        """Play the batch's first `count` queries, and leave the others' places empty."""
        for uid in list(batch["uid"])[count:]:
            tq.kv_put(key=uid, partition_id=PARTITION, tag={"status": "finished"})
        super().generate_sequences(batch[:count])


class PacedManager(PartialManager):
    def __init__(self, config: Any, llm_client: Any) -> None:
        super().__init__(config, llm_client)
        self._pacer = Pacer(config.study.tokens_per_step)

    def generate_sequences(self, batch: Any) -> None:
        count = self._pacer.queries(len(batch))
        self.play_first(batch, count)
        self._pacer.record(count, sum(query.sampled_tokens for query in self.latest))
