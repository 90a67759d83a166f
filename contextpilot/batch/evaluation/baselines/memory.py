"""The baseline `memory`: reads the document in order, rewrites a summary after each part, and answers from that."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial

from contextpilot.batch.evaluation.baselines.prompted import PromptedBaseline, beginning
from contextpilot.batch.session import Session
from contextpilot.errors import UserError
from contextpilot.messages import Message
from contextpilot.rendering.renderer import Renderer
from contextpilot.rollout.episode import derive_seed
from contextpilot.rollout.tree import Turn
from contextpilot.tasks.task import Task


class Memory(PromptedBaseline):
    prompt_files = ("memory_answer_prompt.txt", "memory_prompt.txt")

    def size_without_document(self, task: Task, renderer: Renderer) -> int:
        return len(renderer.render(self._rewriting(task, "", ""), ())) + self.settings.limits.turn_tokens

    async def turns(self, session: Session, task: Task, seed: int) -> AsyncIterator[Turn]:
        renderer, summary = session.renderer, ""
        unread = await asyncio.to_thread(task.document.read_unchanged)
        while unread:
            prompt = await self.fit(unread, beginning, partial(self._rewriting, task, summary), renderer)
            if not prompt.text:
                raise UserError(
                    f"{task.origin}: beside its summary, the memory baseline's prompt has no room for the document. "
                    "Raise contextpilot.evaluation.baseline_tokens."
                )
            unread = unread[len(prompt.text) :]
            turn = await self.ask(session, task, prompt, derive_seed(seed, len(unread)))
            # A reply that was cut off in its reasoning has no text, and must not erase what was gathered.
            summary = turn.message.content.strip() or summary
            yield turn
        prompt = await self.fit(summary, beginning, partial(self.question_on, task, tag="summary"), renderer)
        yield await self.ask(session, task, prompt, seed)

    def _rewriting(self, task: Task, summary: str, part: str) -> tuple[Message, ...]:
        blocks = {"question": task.question, "summary": summary, "part": part}
        shown = "\n\n".join(f"<{tag}>\n{text}\n</{tag}>" for tag, text in blocks.items())
        return Message("system", self.system_prompts[1]), Message("user", shown)
