"""Replays a trial of any policy as the episode that the student would have had if it had written the same turns."""

import asyncio
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from contextpilot.agent.agent import Transition
from contextpilot.errors import UserError
from contextpilot.messages import Message
from contextpilot.rendering.renderer import Renderer, TemplateError
from contextpilot.rollout.state import Prompter, State
from contextpilot.rollout.tree import Tree, Turn
from contextpilot.settings import Settings
from contextpilot.warmstart.recording import RecordedAgent, Unfit

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Lesson:
    """A solved trial."""

    tree: Tree
    extractive: bool = True
    """Its run compressed by rule, not with a model."""


def distil(lessons: Iterable[Lesson], renderer: Renderer, settings: Settings) -> Iterator[Tree]:
    """Yields the student's episode of each trial that fits it, and logs the others. It is an error if none fits."""
    student = Student(settings, renderer)
    followed, left_out = 0, Counter[str]()
    with asyncio.Runner() as loop:
        for lesson in lessons:
            try:
                tree = loop.run(student.follow(lesson))
            except Unfit as reason:
                left_out[str(reason)] += 1
                continue
            followed += 1
            yield tree
    reasons = "".join(f"; {count} left out for {reason}" for reason, count in left_out.most_common())
    if left_out and not followed:
        raise UserError(f"None of the {left_out.total()} solved trials fits the student{reasons}.")
    if followed:
        logger.info("%d of %d solved trials fit the student%s.", followed, followed + left_out.total(), reasons)


class Student:
    def __init__(self, settings: Settings, renderer: Renderer) -> None:
        self._agent, self._renderer, self._limits = RecordedAgent(settings.agent), renderer, settings.limits
        self._prompter = Prompter(self._agent, renderer, settings.limits)
        self._train_on_cleanup = settings.rollout.train_on_cleanup

    async def follow(self, lesson: Lesson) -> Tree:
        """Replays a trial's turns and forced cleanups in the student's tokens. Raises `Unfit`, and never cuts."""
        tree, recorded = lesson.tree, lesson.tree.own_turns(0)
        if not all(turn.message.calls and turn.results for turn in recorded):
            raise Unfit("an answer given without tools")
        if sum(not turn.inserted for turn in recorded) > self._limits.turns:
            raise Unfit(f"more turns than limits.turns ({self._limits.turns})")
        state = self._prompter.start(tree.question)
        same_tokens = list(state.prompt) == tree.prompt_ids(recorded[0].id)
        # Edits quote the teacher's messages, which may hold reasoning that the student's template has no place for.
        teachers_context, turns = state.context, list[Turn]()
        for turn, following in zip(recorded, [*recorded[1:], None], strict=True):
            same_segment = following is not None and bool(following.output) and not following.starts_segment
            transition = await self._agent.repeat(
                teachers_context, turn, same_segment_next=same_segment, extractive=lesson.extractive
            )
            teachers_context = transition.context
            if turn.inserted:
                taken, state = self._clean_up(state, transition)
            else:
                taken, state = self._take(state, transition, turn, same_tokens)
            turns.append(taken.model_copy(update={"results": turn.results}))
        return Tree(task_id=tree.task_id, question=tree.question, truth=tree.truth).with_episode(turns)

    def _take(self, state: State, transition: Transition, turn: Turn, same_tokens: bool) -> tuple[Turn, State]:
        limits = self._limits
        if not limits.fits(len(state.prompt)):
            raise Unfit(f"a prompt past limits.stop_tokens ({limits.stop_tokens})")
        # Ids that this very model sampled stay as they came, as in RL.
        sampled = same_tokens and turn.logprobs and self._renderer.parse(turn.output).message == turn.message
        output = turn.output if sampled else self._written(turn.message)
        message = self._renderer.parse(output).message
        if message.calls != turn.message.calls:
            raise Unfit("a turn whose calls the student's template would change")
        if len(output) > limits.turn_tokens:
            raise Unfit(f"a turn longer than limits.turn_tokens ({limits.turn_tokens})")
        if len(output) > limits.tokens_to_generate(state.generated):
            raise Unfit(f"more tokens than limits.episode_tokens ({limits.episode_tokens})")
        if len(state.prompt) + len(output) > limits.context_tokens:
            raise Unfit(f"a turn that ends past limits.context_tokens ({limits.context_tokens})")
        taken = state.record(output).model_copy(update={"message": message, "logprobs": (0.0,) * len(output)})
        return taken, self._prompter.advance(state, output, _with_message(transition, state, message))

    def _clean_up(self, state: State, transition: Transition) -> tuple[Turn, State]:
        cleaned = self._prompter.rendered(state, _with_message(transition, state, transition.turn).context)
        return self._prompter.inserted_turn(state, cleaned, transition, train=self._train_on_cleanup)

    def _written(self, message: Message) -> Sequence[int]:
        try:
            return self._renderer.encode_turn(message)
        except TemplateError:
            if not message.reasoning:
                raise Unfit("a turn that the student's template cannot write") from None
        # A template with thinking turned off has closed the think block before the turn begins.
        return self._written(replace(message, reasoning=""))


def _with_message(transition: Transition, before: State, message: Message) -> Transition:
    """Moves a transition onto the student's history, with `message` as its turn."""
    history = (*before.context.history, message, *transition.results)
    return replace(transition, turn=message, context=replace(transition.context, history=history))
