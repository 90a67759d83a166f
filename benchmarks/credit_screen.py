"""Would the evidence, or the answer's likelihood, tell a fork's turns apart where their outcomes do not?

`python -m benchmarks.credit_screen MODEL TREE ...` reads saved trees, and the model that sampled them. See
docs/credit.md.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from contextpilot.agent.agent import Agent
from contextpilot.messages import Message, ToolCall
from contextpilot.rendering.loading import load_renderer
from contextpilot.rendering.renderer import Renderer
from contextpilot.rollout.tree import Node, Tree
from contextpilot.settings import Settings
from contextpilot.tasks.evidence import find_answer

Potential = Callable[[Tree, list[int]], float]
"""How promising a prompt is. A gap of less than 1 counts as none."""
VERDICTS = ("agrees", "disagrees", "it alone", "the outcome alone", "neither")
_SMALLEST_REWARD_GAP = 0.1


def answer_in_view(renderer: Renderer, tree: Tree, prompt: list[int]) -> float:
    """A tree holds no evidence labels, so the answer's own words stand for them."""
    return float(find_answer([tree.truth], renderer.codec.decode(prompt)) is not None)


def answer_likelihood(model: Any, renderer: Renderer, tree: Tree, prompt: list[int]) -> float:
    """The log-probability of the right answer, if the agent were made to call `finish` now."""
    # The answer starts where the call parts from one with another answer.
    right, other = (
        renderer.encode_turn(Message("assistant", calls=(ToolCall("finish", {"answer": answer}),)))
        for answer in (tree.truth, f"0{tree.truth}")
    )
    answer = right[next(place for place, token in enumerate(other) if token != right[place]) :]
    with torch.inference_mode():
        logits = model(torch.tensor([prompt + right]), logits_to_keep=len(answer) + 1).logits[0, :-1]
    return float(logits.log_softmax(-1)[range(len(answer)), answer].sum())


def verdicts(tree: Tree, potential: Potential) -> Iterator[str]:
    """For each pair of different turns from one state: whether the potential after them ranks them as rewards do."""
    rewards: dict[int, list[tuple[float, float]]] = defaultdict(list)
    for episode, reward in tree.rewards().items():
        for node in tree.path(tree.episodes[episode].last_node):
            rewards[node.id].append((reward, tree.episodes[episode].weight))
    following = {node.parent: node for node in tree.nodes if node.prompt}
    siblings: dict[int | None, list[Node]] = defaultdict(list)
    for node in tree.nodes:
        # After an episode's last turn the outcome is known, and after a forced cleanup the prompt is not the turn's.
        if node.id in following and node.id in rewards:
            siblings[node.parent].append(node)
    for turns in (turns for turns in siblings.values() if len(turns) > 1):
        values = [fmean(*zip(*rewards[node.id], strict=True)) for node in turns]
        potentials = [potential(tree, tree.prompt_ids(following[node.id].id)) for node in turns]
        for first, second in combinations(range(len(turns)), 2):
            yield _verdict(potentials[first] - potentials[second], values[first] - values[second])


def _verdict(potential_gap: float, reward_gap: float) -> str:
    by_potential = np.sign(potential_gap) * (abs(potential_gap) >= 1)
    by_reward = np.sign(reward_gap) * (abs(reward_gap) >= _SMALLEST_REWARD_GAP)
    if by_potential and by_reward:
        return "agrees" if by_potential == by_reward else "disagrees"
    if by_potential:
        return "it alone"
    return "the outcome alone" if by_reward else "neither"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.credit_screen")
    parser.add_argument("model", type=Path)
    parser.add_argument("trees", type=Path, nargs="+", help="of `method=best`, whose forks never repeat a turn")
    options = parser.parse_args(arguments)
    settings = Settings()
    renderer = load_renderer(options.model, Agent(settings.agent).tool_schemas, settings.template)
    model = AutoModelForCausalLM.from_pretrained(options.model)
    trees = list(map(Tree.load, options.trees))
    potentials = {
        "evidence": partial(answer_in_view, renderer),
        "likelihood": partial(answer_likelihood, model, renderer),
    }
    for name, potential in potentials.items():
        counts = Counter(verdict for tree in trees for verdict in verdicts(tree, potential))
        print(f"{name}, of {counts.total()} pairs:", ", ".join(f"{each} {counts[each]}" for each in VERDICTS))


if __name__ == "__main__":
    main()
