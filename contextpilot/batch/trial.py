"""One try at one task, as its file holds it."""

import json
from pathlib import Path
from typing import Literal, Self

from pydantic import ValidationError, model_validator

from contextpilot.batch.outputs import write_output
from contextpilot.errors import UserError
from contextpilot.rollout.tree import Failure, Node, Record, StopReason, Tree

FORMAT = "contextpilot.trial/1"


class Trial(Record):
    """An error has no verdict: its `solved` and `reward` are None, and `error` says why."""

    format: str
    instance_id: str
    trial_idx: int
    status: Literal["completed", "error"]
    solved: bool | None
    reward: float | None
    answer: str | None
    stop_reason: StopReason | None
    error: Failure | None
    tree: Tree
    """The trial's one episode."""

    @classmethod
    def of(cls, tree: Tree, trial_idx: int) -> Self:
        (episode,) = tree.episodes
        last = tree.nodes[episode.last_node]
        return cls(
            format=FORMAT,
            instance_id=tree.task_id,
            trial_idx=trial_idx,
            status="error" if last.failure else "completed",
            solved=None if last.failure else last.correct,
            reward=None if last.failure else last.reward,
            answer=last.answer,
            stop_reason=last.stop_reason,
            error=last.failure,
            tree=tree,
        )

    @property
    def completed(self) -> bool:
        return self.status == "completed"

    @property
    def refused(self) -> bool:
        """Whether its error is a server's refusal of one request, and no outage."""
        return bool(self.error and self.error.refused)

    @property
    def last_turn(self) -> Node:
        return self.tree.nodes[-1]

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        has_verdict = self.solved is not None and self.reward is not None
        if self.format != FORMAT or not self.tree.nodes or self.completed != has_verdict:
            raise ValueError("a trial needs this format, its turns, and a verdict exactly if it is completed")
        return self

    def save(self, path: Path) -> None:
        tree = {"format": self.tree.format, "segments": []} | self.tree.model_dump(mode="json", exclude_defaults=True)
        stored = self.model_dump(mode="json", exclude={"tree"}) | {"tree": tree}
        write_output(path, json.dumps(stored, ensure_ascii=False, separators=(",", ":")))

    @classmethod
    def load(cls, path: Path) -> Self | None:
        """Read a trial. None where the file is absent, cut off or damaged: the trial is then still to run."""
        try:
            return cls.model_validate_json(path.read_bytes())
        except (FileNotFoundError, ValidationError):
            return None
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error.strerror}.") from error
