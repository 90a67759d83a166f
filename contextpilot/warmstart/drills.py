"""Reading drills: the last read of an episode and its answer, as one short row.

A model learns the form of the calls from a hundred episodes, but needs a thousand examples to learn to read.
A drill teaches the reading alone, in half of an episode's tokens.
"""

from contextpilot.agent.agent import Agent
from contextpilot.messages import Message
from contextpilot.rendering.renderer import Renderer
from contextpilot.rollout.rows import Row
from contextpilot.rollout.tree import Tree

_STORING_TOOLS = ("note", "memorize")


def reading_drill(tree: Tree, agent: Agent, renderer: Renderer) -> Row | None:
    """Builds the drill of a solved episode, or returns None if its answer rests on more than its last read."""
    names = [node.message.calls[0].name for node in tree.nodes]
    if names[-2:] != ["readChunk", "finish"] or any(name in _STORING_TOOLS for name in names):
        return None
    read, finish = tree.nodes[-2:]
    opening = agent.messages(agent.start(tree.question))
    prompt = renderer.render([*opening, read.message, Message("tool", read.results[0])], tools=())
    answer = list(finish.output)
    return Row(prompt, answer, mask=[1] * len(answer), logprobs=list(finish.logprobs), turns=1)
