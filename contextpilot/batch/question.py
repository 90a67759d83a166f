"""One question on one document: a single episode that is neither graded nor saved."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from contextpilot.agent.agent import Agent
from contextpilot.batch.session import open_session
from contextpilot.checklist import refuse_any
from contextpilot.clients.keys import Keys
from contextpilot.documents.chunks import Chunk
from contextpilot.errors import UserError
from contextpilot.rendering.renderer import Renderer
from contextpilot.rollout.diagnosis import likely_cause, symptoms_of
from contextpilot.rollout.episode import OnTurn
from contextpilot.rollout.fitting import check_questions_fit
from contextpilot.rollout.insisting import InsistingRunner
from contextpilot.rollout.services import service_problems
from contextpilot.rollout.tree import Tree
from contextpilot.serving.checks import policy_problems
from contextpilot.serving.tokenizer import policy_renderer, uses_chat
from contextpilot.settings import Settings
from contextpilot.tasks.task import DocumentRef, Task, text_digest


@dataclass(frozen=True)
class _InMemory(DocumentRef):
    text: str = field(repr=False)

    def read(self) -> str:
        return self.text


@dataclass(frozen=True)
class Question:
    task: Task
    settings: Settings
    keys: Keys
    agent: Agent
    renderer: Renderer

    async def check_servers(self) -> None:
        policy = await policy_problems(self.settings, self.keys, self.renderer)
        refuse_any([*policy, *await service_problems(self.settings, self.keys, judge=False)])

    async def play(self, on_turn: OnTurn) -> tuple[Tree, Sequence[Chunk]]:
        """Return the episode, and the document's chunks as the agent had them."""
        # A server that the user names needs no probe: the first turn is one.
        if not self.settings.policy.base_url:
            await self.check_servers()
        async with open_session(self.settings, self.keys, self.agent, self.renderer) as session:
            document = await session.runner.documents.open(self.task.document)
            tree = await session.runner.evaluate(self.task, session.policy, on_turn=on_turn, loop=InsistingRunner)
            return tree, document.chunks

    def likely_cause(self, tree: Tree) -> str | None:
        """What in the set-up may have kept this episode from an answer."""
        (symptom,) = symptoms_of(tree)
        turn_tokens, chat = self.settings.limits.turn_tokens, uses_chat(self.settings)
        return likely_cause(symptom, turn_tokens=turn_tokens, chat=chat) if symptom else None


def prepare_question(question: str, name: str, text: str, settings: Settings, agent: Agent) -> Question:
    """Load the tokenizer, which takes seconds, and check that the question fits."""
    if settings.serve.nodes > 1 and not settings.policy.base_url:
        raise UserError("One question is served on one node: unset VLLM_NNODES, or name a server in POLICY_BASE_URL.")
    settings = settings.model_copy(update={"grader": "exact"})  # So that no judge is set up.
    document = _InMemory(name, Path(name), text_digest(text), text)
    task = Task("ask", question, document, answer="", source="ask", origin=name)
    keys, renderer = Keys.from_environment(), policy_renderer(settings, agent.tool_schemas)
    check_questions_fit([task], agent, renderer, settings.limits)
    return Question(task, settings, keys, agent, renderer)
