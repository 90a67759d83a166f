"""The baseline `window`: the same agent with no editing tools, whose oldest turns drop out of its prompt."""

from collections.abc import Sequence

from contextpilot.agent.agent import Agent
from contextpilot.agent.context import QUESTION_ID, Context
from contextpilot.agent.tool import Effect
from contextpilot.agent.toolbox import tools_on_offer
from contextpilot.batch.evaluation.baselines.base import Baseline
from contextpilot.batch.session import Session
from contextpilot.identity import BASELINE_WINDOW
from contextpilot.messages import Message
from contextpilot.rendering.renderer import Renderer
from contextpilot.rollout.episode import EpisodeRunner, derive_seed
from contextpilot.rollout.state import Prompter, State
from contextpilot.rollout.tree import Tree, Turn
from contextpilot.settings import Settings
from contextpilot.tasks.task import Task

# A key of `Context.extras`: the id of the oldest turn that is still shown.
_FIRST_SHOWN = "window.first_shown"


class Window(Baseline):
    def __init__(self, settings: Settings) -> None:
        tools, _ = tools_on_offer(settings.agent)
        kept = tuple(name for name, tool in tools.items() if tool.effect is not Effect.EDIT)
        self.settings = settings.model_copy(update={"agent": settings.agent.model_copy(update={"tools": kept})})
        self.identity = {BASELINE_WINDOW: settings.limits.cleanup_tokens}
        self.description = f"with no editing tools and a window of {settings.limits.cleanup_tokens} tokens"
        self._agent = _WindowedAgent(self.settings.agent)

    def check_room(self, tasks: Sequence[Task], renderer: Renderer) -> None:
        """A question that fits the agent's prompt fits this one, which lists fewer tools."""

    async def play(self, session: Session, task: Task, trial_idx: int) -> Tree:
        prompter = _SlidingPrompter(self._agent, session.renderer, self.settings.limits)
        document = await session.runner.documents.open(task.document)
        runner = EpisodeRunner(task, document, prompter, session.policy, session.services, train_on_cleanup=False)
        seed = derive_seed(self.settings.rollout.seed, "baseline", task.id, trial_idx)
        rollout = await runner.run(prompter.start(task.question), seed)
        return Tree(task_id=task.id, question=task.question, truth=task.answer).with_episode(rollout.turns)


class _WindowedAgent(Agent):
    def messages(self, context: Context) -> tuple[Message, ...]:
        shown = super().messages(context)
        return shown[: QUESTION_ID + 1] + shown[_first_shown(context) :]


class _SlidingPrompter(Prompter):
    def clean_up(self, state: State, *, train: bool) -> tuple[list[Turn], State]:
        """Drop the oldest turns, each with its results, until the prompt fits. The newest always stays."""
        history = state.context.history
        for msg_id in range(_first_shown(state.context) + 1, len(history)):
            if len(state.prompt) <= self.limits.cleanup_tokens:
                break
            if history[msg_id].role == "assistant":
                state = self.rendered(state, state.context.with_extra(_FIRST_SHOWN, msg_id))
        return [], state


def _first_shown(context: Context) -> int:
    return int(context.extras.get(_FIRST_SHOWN, QUESTION_ID + 1))
