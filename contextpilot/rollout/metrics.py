"""Figures about episodes, small enough to send from a worker and to log."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import get_args

from contextpilot.rollout.sample import Sample, first_sample
from contextpilot.rollout.tree import Failure, StopReason, Tree


@dataclass(frozen=True)
class EpisodeSummary:
    answer: str | None
    correct: bool
    reward: float
    stop_reason: str
    turns: int
    peak_tokens: int
    cleanups: int
    tool_errors: int
    malformed_calls: int
    calls: Counter[str]


@dataclass(frozen=True)
class QuerySummary:
    episodes: list[EpisodeSummary]
    """The scored initial rollouts only: branches start from chosen states, so they would bias a mean."""
    failures: list[Failure | None]
    """For every episode, branches too: why it is unscored, if it is."""
    branches: int
    rows: int
    has_signal: bool
    sampled_tokens: int
    sample: Sample
    """The first initial rollout, however it ended."""


def summarize(tree: Tree) -> QuerySummary:
    initial = [episode for episode in tree.episodes if episode.resamples is None]
    episodes = []
    for episode in initial:
        path = tree.path(episode.last_node)
        sampled, last = [node for node in path if not node.inserted], path[-1]
        if last.reward is None:
            continue
        episodes.append(
            EpisodeSummary(
                answer=last.answer,
                correct=bool(last.correct),
                reward=last.reward,
                stop_reason=str(last.stop_reason),
                turns=len(sampled),
                peak_tokens=max(node.tokens_before for node in sampled),
                cleanups=len(path) - len(sampled),
                tool_errors=sum(node.tool_error for node in sampled),
                malformed_calls=sum(node.malformed_calls for node in sampled),
                calls=Counter(node.message.calls[0].name for node in sampled if node.message.calls),
            )
        )
    return QuerySummary(
        episodes=episodes,
        failures=[tree.nodes[episode.last_node].failure for episode in tree.episodes],
        branches=len(tree.episodes) - len(initial),
        rows=len(tree.segments),
        has_signal=any(segment.advantage for segment in tree.segments),
        sampled_tokens=sum(len(node.output) for node in tree.nodes if not node.inserted),
        sample=first_sample(tree),
    )


def episode_metrics(queries: Sequence[QuerySummary], tool_names: Sequence[str]) -> dict[str, float]:
    """Means over scored episodes, if there are any. Only tools on offer get one, since a model can invent names."""
    episodes = [episode for query in queries for episode in query.episodes]
    failures = [failure for query in queries for failure in query.failures]
    unscored = Counter("refused" if failure.refused else failure.service for failure in failures if failure)
    metrics: dict[str, float] = {"episodes": len(episodes), "unscored": unscored.total()}
    metrics["unscored_share"] = unscored.total() / len(failures)
    metrics |= {f"unscored/{cause}": count for cause, count in unscored.items()}
    if not episodes:
        return metrics
    metrics["accuracy"] = fmean(episode.correct for episode in episodes)
    for name in ("reward", "turns", "peak_tokens", "cleanups", "tool_errors", "malformed_calls"):
        metrics[name] = fmean(getattr(episode, name) for episode in episodes)
    for reason in get_args(StopReason):
        if reason != "service_failure":
            metrics[f"stop/{reason}"] = fmean(episode.stop_reason == reason for episode in episodes)
    for name in tool_names:
        metrics[f"calls/{name}"] = fmean(episode.calls[name] for episode in episodes)
    return metrics


def tree_metrics(queries: Sequence[QuerySummary]) -> dict[str, float]:
    """Means over the queries that have rows; the others are counted as dropped."""
    kept = [query for query in queries if query.rows]
    names = ("branches", "rows", "has_signal", "sampled_tokens") if kept else ()
    means = {name: fmean(getattr(query, name) for query in kept) for name in names}
    if kept:
        means["no_signal_share"] = 1 - means["has_signal"]
    return means | {"dropped_queries": len(queries) - len(kept)}


def service_metrics(usages: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """The workers' sums, and each service's mean seconds a call."""
    sums: dict[str, float] = defaultdict(float)
    for usage in usages:
        for name, value in usage.items():
            sums[name] += value
    for service in [name.removesuffix("/seconds") for name in sums if name.endswith("/seconds")]:
        sums[f"{service}/latency"] = sums.pop(f"{service}/seconds") / sums[f"{service}/calls"]
        sums.setdefault(f"{service}/failures", 0)
    return {f"services/{name}": value for name, value in sums.items()}
