"""Summarizes a tree into what is small enough to send from a worker, and summaries into the metrics of a step."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import get_args

from contextpilot.rollout.diagnosis import Symptom, symptoms_of
from contextpilot.rollout.reward import PARTS
from contextpilot.rollout.tree import Failure, Node, StopReason, Tree

_TEXT_CHARS, _TURN_CHARS, _SHOWN_TURNS = 400, 120, 24
_SCORED_STOP_REASONS = [reason for reason in get_args(StopReason) if reason != "service_failure"]


@dataclass(frozen=True)
class Sample:
    """An episode for the tracker's table, clipped to a few thousand characters."""

    task_id: str
    question: str
    truth: str
    answer: str | None
    reward: float | None
    stop_reason: str
    transcript: str


@dataclass(frozen=True)
class EpisodeSummary:
    answer: str | None
    reward: float
    metrics: dict[str, float]
    """This episode's value of each metric that a step averages."""
    calls: Counter[str]
    weight: float
    """How many rollouts took this path."""


@dataclass(frozen=True)
class QuerySummary:
    episodes: list[EpisodeSummary]
    """The policy's own scored rollouts. A branch from a chosen state is none."""
    rollouts: float
    """How many there were, the unscored ones too."""
    failures: list[Failure | None]
    """For every episode, branches too: why it is unscored, if it is."""
    symptoms: list[Symptom | None]
    """What in the initial rollouts points at a broken set-up."""
    branches: int
    repeated_branches: int
    """Those whose first turn has the very tokens of the turn that it replaces."""
    rows: int
    has_signal: bool
    sampled_tokens: int
    sample: Sample
    """The first initial rollout, however it ended."""


def summarize(tree: Tree) -> QuerySummary:
    paths = tree.rollout_paths()
    output_tokens = sum(len(node.output) for node in tree.nodes if not node.inserted)
    return QuerySummary(
        episodes=[_episode_summary(path, path[-1].reward, n) for path, n in paths if path[-1].reward is not None],
        rollouts=sum(n for _, n in paths),
        failures=[tree.nodes[episode.last_node].failure for episode in tree.episodes],
        symptoms=symptoms_of(tree),
        branches=len(tree.branches()),
        repeated_branches=sum(_repeats(tree, branch) for branch in tree.branches()),
        rows=len(tree.segments),
        has_signal=tree.has_signal,
        sampled_tokens=output_tokens - sum(episode.copied_tokens for episode in tree.episodes),
        sample=first_sample(tree),
    )


def _repeats(tree: Tree, branch: int) -> bool:
    replaced = tree.episodes[branch].resamples
    return replaced is not None and tree.own_turns(branch)[0].output == tree.nodes[replaced].output


def _episode_summary(path: Sequence[Node], reward: float, weight: float) -> EpisodeSummary:
    last = path[-1]
    sampled = [node for node in path if not node.inserted]
    metrics: dict[str, float] = {
        "accuracy": bool(last.correct),
        "reward": reward,
        "turns": len(sampled),
        "peak_tokens": max(node.tokens_before for node in sampled),
        "cleanups": len(path) - len(sampled),
        "tool_errors": sum(node.tool_error for node in sampled),
        "malformed_calls": sum(node.malformed_calls for node in sampled),
    }
    metrics |= {f"reward_parts/{name}": last.reward_parts.get(name, 0.0) for name in PARTS}
    metrics |= {f"stop/{reason}": last.stop_reason == reason for reason in _SCORED_STOP_REASONS}
    calls = Counter(node.message.calls[0].name for node in sampled if node.message.calls)
    return EpisodeSummary(last.answer, reward, metrics, calls, weight)


def episode_metrics(queries: Sequence[QuerySummary], tool_names: Sequence[str]) -> dict[str, float]:
    """Means over scored episodes, if there are any. Only tools on offer get one, since a model can invent names."""
    episodes = [episode for query in queries for episode in query.episodes]
    failures = [failure for query in queries for failure in query.failures]
    unscored = Counter("refused" if failure.refused else failure.service for failure in failures if failure)
    scored = round(sum(episode.weight for episode in episodes))
    metrics: dict[str, float] = {"episodes": scored, "unscored": unscored.total()}
    metrics["unscored_share"] = unscored.total() / len(failures)
    metrics |= {f"unscored/{cause}": count for cause, count in unscored.items()}
    if not episodes:
        return metrics
    # A query weighs no more for having had extra rollouts.
    most = max(query.rollouts for query in queries)
    weights = [episode.weight * most / query.rollouts for query in queries for episode in query.episodes]
    for name in episodes[0].metrics:
        metrics[name] = fmean([episode.metrics[name] for episode in episodes], weights)
    for name in tool_names:
        metrics[f"calls/{name}"] = fmean([episode.calls[name] for episode in episodes], weights)
    return metrics


def tree_metrics(queries: Sequence[QuerySummary]) -> dict[str, float]:
    """Means over the queries that have rows; the others are counted as dropped."""
    kept = [query for query in queries if query.rows]
    metrics: dict[str, float] = {"dropped_queries": len(queries) - len(kept), "queries": len(queries)}
    metrics["generated_tokens"] = sum(query.sampled_tokens for query in queries)
    branches = sum(query.branches for query in queries)
    metrics["repeated_branch_share"] = sum(query.repeated_branches for query in queries) / max(1, branches)
    if kept:
        for name in ("branches", "rows", "has_signal", "sampled_tokens"):
            metrics[name] = fmean(getattr(query, name) for query in kept)
        metrics["no_signal_share"] = 1 - metrics["has_signal"]
    return metrics


def service_metrics(usages: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Adds up the workers' usage, and turns each service's seconds into its mean latency."""
    sums: dict[str, float] = defaultdict(float)
    for usage in usages:
        for name, value in usage.items():
            sums[name] += value
    for service in [name.removesuffix("/seconds") for name in sums if name.endswith("/seconds")]:
        sums[f"{service}/latency"] = sums.pop(f"{service}/seconds") / sums[f"{service}/calls"]
        sums.setdefault(f"{service}/failures", 0)
    return {f"services/{name}": value for name, value in sums.items()}


def first_sample(tree: Tree) -> Sample:
    path = tree.path(tree.episodes[0].last_node)
    last, half = path[-1], _SHOWN_TURNS // 2
    lines = [_turn_line(node) for node in path]
    if len(lines) > _SHOWN_TURNS:
        lines[half:-half] = [f"… {len(lines) - _SHOWN_TURNS} more …"]
    return Sample(
        task_id=_clipped(tree.task_id, _TEXT_CHARS),
        question=_clipped(tree.question, _TEXT_CHARS),
        truth=_clipped(tree.truth, _TEXT_CHARS),
        answer=last.answer and _clipped(last.answer, _TEXT_CHARS),
        reward=last.reward,
        stop_reason=str(last.stop_reason),
        transcript="\n".join(lines),
    )


def _turn_line(node: Node) -> str:
    if node.message.calls:
        call = node.message.calls[0]
        text = f"{call.name} {json.dumps(call.arguments, ensure_ascii=False)}"
    else:
        text = f"[no call] {node.message.content}"
    marks = "[forced] " * node.inserted + "[error] " * node.tool_error
    return _clipped(marks + " ".join(text.split()), _TURN_CHARS)


def _clipped(text: str, chars: int) -> str:
    return text if len(text) <= chars else f"{text[: chars - 1]}…"
