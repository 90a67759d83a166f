"""How episodes fall into segments, and which of them the row budget keeps."""

from contextpilot.rollout.tree import Node, Tree
from contextpilot.settings import RolloutSettings

Turns = tuple[Node, ...]


def episode_segments(tree: Tree, episode: int) -> list[Turns]:
    """A branch's first segment begins at its own first turn, so its parent's turns are never trained twice."""
    segments: list[Turns] = []
    for node in tree.own_turns(episode):
        if not node.output:
            continue
        if node.starts_segment or not segments:
            segments.append(())
        segments[-1] += (node,)
    return segments


def initial_segments(tree: Tree, settings: RolloutSettings) -> list[Turns]:
    """Each initial rollout's share. The share shrinks where it alone would pass the budget."""
    rollouts = [
        episode_segments(tree, number) for number, episode in enumerate(tree.episodes) if episode.resamples is None
    ]
    share = settings.segments_per_rollout
    while share > 1 and sum(min(share, len(segments)) for segments in rollouts) > settings.row_budget:
        share -= 1
    return [segments[index] for segments in rollouts for index in evenly_spaced(len(segments), share)]


def kept_segments(tree: Tree, settings: RolloutSettings) -> list[Turns]:
    """The initial rollouts' share, then each branch's first segment in rank order, then their others."""
    branches = [
        episode_segments(tree, number) for number, episode in enumerate(tree.episodes) if episode.resamples is not None
    ]
    firsts = [segment for segments in branches for segment in segments[:1]]
    others = [segment for segments in branches for segment in segments[1:]]
    return (initial_segments(tree, settings) + firsts + others)[: settings.row_budget]


def evenly_spaced(count: int, keep: int) -> list[int]:
    """At most `keep` indices below `count`: the last, and the rest at equal steps from the first."""
    if count <= keep:
        return list(range(count))
    return [step * (count - 1) // (keep - 1) for step in range(keep - 1)] + [count - 1]
