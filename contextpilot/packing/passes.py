"""Which rows each of a step's three passes has to score: old log-probs, reference log-probs and the update.

Two results are known without computing them. A row with no advantage adds nothing to the policy's gradient.
And until the first optimizer step the weights are the old ones, so the update's own log-probs are the old log-probs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, compress

import torch


@dataclass(frozen=True)
class Savings:
    """The work that a run leaves out. The defaults leave out none, as in verl."""

    silent_rows: bool = False
    """Rows with no advantage are in no pass."""
    old_of_silent_rows: bool = False
    """They are not in the old pass, whose result they would multiply by 0."""
    old_of_first_step: bool = False
    """Nor are the rows of the first optimizer step."""
    old_pass: bool = False
    """There is no old pass. Past the first optimizer step, that changes the gradient."""
    whole_queries: bool = False
    """A row counts as silent only if its whole query is. The KL term then reaches the turns that rollouts share."""

    def with_signal(self, has_advantage: Sequence[bool], queries: Sequence[int]) -> list[bool]:
        """Says of each row whether it counts as having signal. `queries` has each row's query."""
        if not self.whole_queries:
            return list(has_advantage)
        credited = set(compress(queries, has_advantage))
        return [query in credited for query in queries]

    def needs_old(self, optimizer_step: int, has_signal: bool) -> bool:
        is_known = self.old_of_first_step and optimizer_step == 0
        is_unused = self.old_of_silent_rows and not has_signal
        return not (self.old_pass or is_known or is_unused)


class PassPlan:
    """Assigns a batch's rows, by their indices, to the passes and the optimizer steps."""

    def __init__(self, has_signal: Sequence[bool], trained_tokens: Sequence[int], steps: int, savings: Savings) -> None:
        rows = len(has_signal)
        self._with_signal = set(compress(range(rows), has_signal))
        # Rows are divided before any is left out, so that the savings change neither a step nor its denominator.
        parts = [range(step * rows // steps, (step + 1) * rows // steps) for step in range(steps)]
        totals = [sum(trained_tokens[row] for row in part) for part in parts]
        self._step_tokens = {row: total for part, total in zip(parts, totals, strict=True) for row in part}
        self.by_step = [[row for row in part if has_signal[row] or not savings.silent_rows] for part in parts]
        self.update = list(chain.from_iterable(self.by_step))
        self.old = [
            row for step, part in enumerate(self.by_step) for row in part if savings.needs_old(step, has_signal[row])
        ]
        self.on_old_weights = {*self.old, *(self.by_step[0] if savings.old_of_first_step else ())}
        """The rows whose old log-probs come from the weights that were sampled from."""
        self.update_tokens = sum(trained_tokens[row] for row in self.update)

    def loss_fields(self, order: Sequence[int]) -> dict[str, torch.Tensor]:
        """What the loss reads of each row of the update, in this order. Any other index is padding."""
        old = set(self.old)
        return {
            "step_tokens": torch.tensor([self._step_tokens.get(row, 1) for row in order]),
            "has_signal": torch.tensor([row in self._with_signal for row in order]),
            "has_old": torch.tensor([row in old for row in order]),
            "on_old_weights": torch.tensor([row in self.on_old_weights for row in order]),
        }
