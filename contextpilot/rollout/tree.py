"""The single record of a query: every turn once, with a link to the turn before it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from contextpilot.errors import UserError
from contextpilot.files import read_text, write_text
from contextpilot.messages import Message
from contextpilot.rollout.delta import Span, apply_delta

FORMAT = "contextpilot.tree/1"
StopReason = Literal["finished", "no_call", "turn_limit", "token_limit", "service_failure"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Failure(Record):
    """Why an episode is unscored."""

    service: str
    problem: str
    refused: bool = Field(default=False, exclude_if=lambda refused: not refused)
    """A working server refused this one request, as it does a prompt that is too long. That is no outage."""


class Turn(Record):
    """One assistant message, with its prompt and its tool results."""

    inserted: bool = False
    """A forced cleanup, not sampled. It has tokens only where cleanup turns are trained on."""
    prompt: tuple[Span, ...] = ()
    """A delta from the prompt and output of the nearest earlier turn that has tokens."""
    starts_segment: bool = False
    """The prompt was rendered afresh, rather than appended to the turn before."""
    output: tuple[int, ...] = ()
    logprobs: tuple[float, ...] = ()
    entropy: float = 0.0
    tokens_before: int = 0
    tokens_after: int = 0
    """The size of the next prompt, before any forced cleanup."""
    offer: tuple[str, ...] = ()
    """Under gating, the tools that the prompt listed."""
    message: Message = Message("assistant")
    results: tuple[str, ...] = ()
    tool_error: bool = False
    malformed_calls: int = 0

    # On the last turn of an episode only. An unscored episode has a failure in place of a reward,
    # and that of a task with no answer has neither.
    stop_reason: StopReason | None = None
    answer: str | None = None
    correct: bool | None = None
    reward: float | None = None
    reward_parts: dict[str, float] = {}
    """The terms of the reward that are not 0."""
    failure: Failure | None = None


class Node(Turn):
    """A turn in a tree. `episode` is the index of the episode that sampled it."""

    id: int
    parent: int | None
    episode: int


class Episode(Record):
    last_node: int
    resamples: int | None = None
    """On a branch: the node whose action it samples again."""
    sensitivity: float | None = None
    """On a branch: the score that ranked that action."""
    samples: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """With distinct rollouts: how many of the query's rollouts took exactly this path. Late forks leave fractions."""
    copied_tokens: int = 0
    """With distinct rollouts: the tokens before the fork, which its first turn took over and did not generate."""

    @property
    def weight(self) -> float:
        """How many of the policy's own rollouts it stands for. A branch from a chosen state stands for none."""
        return int(self.resamples is None) if self.samples is None else self.samples


class Segment(Record):
    """One training row: the turns from `first_node` to `node`."""

    first_node: int
    node: int
    reward: float
    advantage: float
    turn_advantages: tuple[float, ...] = ()
    """If the credit rule gave each turn its own. `advantage` is then their mean over the row's sampled tokens."""

    @property
    def has_signal(self) -> bool:
        return bool(self.advantage) or any(self.turn_advantages)


class Tree(Record):
    """All episodes of a query: the initial rollouts, then the branches. A node's id is its index in `nodes`."""

    format: str = FORMAT
    task_id: str
    question: str = ""
    truth: str = ""
    step: int = 0
    document_tokens: int | None = None
    """The document's length. Only the agent's trials in a results folder record it."""
    nodes: tuple[Node, ...] = ()
    episodes: tuple[Episode, ...] = ()
    segments: tuple[Segment, ...] = ()

    @property
    def has_signal(self) -> bool:
        """Whether any of its rows has an advantage to learn from."""
        return any(segment.has_signal for segment in self.segments)

    def with_episode(
        self, turns: Sequence[Turn], resamples: int | None = None, sensitivity: float | None = None, **counts: Any
    ) -> Self:
        """Returns a copy with one more episode. A branch's first turn becomes a sibling of the node `resamples`."""
        nodes = list(self.nodes)
        parent = None if resamples is None else nodes[resamples].parent
        for turn in turns:
            nodes.append(Node(**dict(turn), id=len(nodes), parent=parent, episode=len(self.episodes)))
            parent = nodes[-1].id
        episode = Episode(last_node=nodes[-1].id, resamples=resamples, sensitivity=sensitivity, **counts)
        return self.model_copy(update={"nodes": tuple(nodes), "episodes": (*self.episodes, episode)})

    def path(self, node_id: int) -> list[Node]:
        """The turns from the first to `node_id`."""
        path = [self.nodes[node_id]]
        while path[-1].parent is not None:
            path.append(self.nodes[path[-1].parent])
        return path[::-1]

    def initial_rollouts(self) -> list[int]:
        """The indices of the episodes that start from the question."""
        return [index for index, episode in enumerate(self.episodes) if episode.resamples is None]

    def rollout_paths(self) -> list[tuple[list[Node], float]]:
        """The turns of each path that the policy's own rollouts took, with how many of them took it."""
        return [(self.path(episode.last_node), episode.weight) for episode in self.episodes if episode.weight]

    def branches(self) -> list[int]:
        """The indices of the episodes that sample an action again, in rank order."""
        return [index for index, episode in enumerate(self.episodes) if episode.resamples is not None]

    def rewards(self) -> dict[int, float]:
        """The reward of each scored episode, by its index."""
        rewards = [self.nodes[episode.last_node].reward for episode in self.episodes]
        return {index: reward for index, reward in enumerate(rewards) if reward is not None}

    def own_turns(self, episode: int) -> list[Node]:
        """An episode's turns, less those that a branch inherits."""
        return [node for node in self.path(self.episodes[episode].last_node) if node.episode == episode]

    def turns_of(self, segment: Segment) -> list[Node]:
        """The turns of a training row."""
        return [node for node in self.path(segment.node) if node.id >= segment.first_node]

    def prompt_ids(self, node_id: int) -> list[int]:
        """Exactly the prompt that this turn was sampled from."""
        *ancestors, node = self.path(node_id)
        earlier: list[int] = []
        for ancestor in ancestors:
            if ancestor.prompt:
                earlier = apply_delta(earlier, ancestor.prompt) + list(ancestor.output)
        return apply_delta(earlier, node.prompt)

    def save(self, path: Path) -> None:
        stored = {"format": self.format, **self.model_dump(mode="json", exclude_defaults=True)}
        write_text(path, json.dumps({"nodes": [], "segments": []} | stored, ensure_ascii=False, separators=(",", ":")))

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            tree = cls.model_validate_json(read_text(path, "the tree"))
        except ValidationError as error:
            raise UserError(f"{path} is not a whole tree: {error.errors()[0]['msg']}.") from error
        if tree.format != FORMAT:
            raise UserError(f"{path} has the format {tree.format}; this version reads {FORMAT}.")
        return tree
