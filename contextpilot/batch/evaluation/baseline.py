"""The no-tools baseline: one request that holds as much of the document's two ends as fits."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Self

from tokenizers import Tokenizer

from contextpilot.batch.session import Session
from contextpilot.checklist import refuse_any
from contextpilot.documents.tokens import token_spans
from contextpilot.errors import ServiceError, UserError
from contextpilot.files import CONFIG_DIR, read_text
from contextpilot.messages import Message
from contextpilot.policy.policy import Request
from contextpilot.rendering.renderer import Renderer
from contextpilot.rollout.delta import Span
from contextpilot.rollout.episode import derive_seed
from contextpilot.rollout.reward import scored, unscored
from contextpilot.rollout.tree import Tree, Turn
from contextpilot.settings import Settings
from contextpilot.tasks.faults import RowFaults
from contextpilot.tasks.task import Task

GAP = "\n\n[...]\n\n"


@dataclass(frozen=True)
class Baseline:
    system_prompt: str
    prompt_tokens: int

    @classmethod
    def of(cls, settings: Settings) -> Self:
        most = settings.limits.context_tokens - settings.limits.turn_tokens
        size = settings.evaluation.baseline_tokens or most
        if size > most:
            raise UserError(
                f"contextpilot.evaluation.baseline_tokens is {size}, but beside a turn the window holds {most}. "
                "Raise contextpilot.limits.context_tokens with it."
            )
        return cls(read_text(CONFIG_DIR / "baseline_prompt.txt", "the baseline's prompt").strip(), size)

    def check_room(self, tasks: Sequence[Task], renderer: Renderer) -> None:
        faults = RowFaults()
        for task in tasks:
            size = len(renderer.render(self._messages(task, GAP), ()))
            if size >= self.prompt_tokens:
                problem = f"the baseline's prompt takes {size} of its {self.prompt_tokens} tokens with no document"
                faults.add(f"{task.origin}: {problem}. Raise contextpilot.evaluation.baseline_tokens.", cause="size")
        refuse_any(faults.problems("Questions that are too long for the baseline"))

    async def play(self, session: Session, task: Task, trial_idx: int) -> Tree:
        try:
            turn = await self._ask(session, task, trial_idx)
        except ServiceError as error:
            turn = unscored(Turn(), "service_failure", error)
        else:
            turn = await scored(turn, turn.stop_reason or "finished", task, session.services.grader)
        return Tree(task_id=task.id, question=task.question, truth=task.answer).with_episode([turn])

    async def _ask(self, session: Session, task: Task, trial_idx: int) -> Turn:
        renderer, max_tokens = session.renderer, session.settings.limits.tokens_to_generate(0)
        messages, prompt = await asyncio.to_thread(self._fitted, task, renderer)
        seed = derive_seed(session.settings.rollout.seed, "baseline", task.id, trial_idx)
        request = Request(prompt, messages, max_tokens, renderer.stop_ids, seed, task.document.digest, tools=())
        completion = await session.policy.complete(request)
        message = (completion.parsed or renderer.parse(completion.token_ids)).message
        turn = Turn(
            prompt=(Span(new=tuple(prompt)),),
            starts_segment=True,
            output=tuple(completion.token_ids),
            logprobs=tuple(completion.logprobs),
            tokens_before=len(prompt),
            message=message,
            answer=message.content.strip() or None,
        )
        if turn.answer:
            return turn
        return turn.model_copy(update={"stop_reason": "token_limit" if len(turn.output) >= max_tokens else "no_call"})

    def _fitted(self, task: Task, renderer: Renderer) -> tuple[tuple[Message, ...], list[int]]:
        text = task.document.read_unchanged()
        room = self.prompt_tokens - len(renderer.render(self._messages(task, ""), ()))
        while True:  # The gap's mark takes room, and tokens merge differently at the joins.
            messages = self._messages(task, without_middle(text, max(0, room), renderer.codec.plain))
            prompt = renderer.render(messages, ())
            if len(prompt) <= self.prompt_tokens or room <= 0:
                return messages, prompt
            room -= len(prompt) - self.prompt_tokens

    def _messages(self, task: Task, document: str) -> tuple[Message, ...]:
        question = f"<document>\n{document}\n</document>\n\n{task.question}"
        return Message("system", self.system_prompt), Message("user", question)


def without_middle(text: str, tokens: int, tokenizer: Tokenizer) -> str:
    """The first and the last half of so many tokens, in whole characters. The middle is never tokenized."""
    first = list(islice(token_spans(text, tokenizer), tokens + 1))
    if len(first) <= tokens:
        return text
    head_end, tail_tokens = first[tokens - tokens // 2][0], tokens // 2
    reach = 2 * head_end + 1
    while True:
        start = max(head_end, len(text) - reach)
        last = list(token_spans(text[start:], tokenizer))
        if len(last) > tail_tokens:
            return text[:head_end] + GAP + text[start + last[-tail_tokens - 1][1] :]
        if start == head_end:
            return text
        reach *= 2
