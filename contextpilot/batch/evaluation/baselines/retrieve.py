"""The baseline `retrieve`: one search for the question's words, and one request that holds the hits."""

from collections.abc import AsyncIterator
from functools import partial

from contextpilot.batch.evaluation.baselines.prompted import GAP, PromptedBaseline, beginning
from contextpilot.batch.session import Session
from contextpilot.rollout.tree import Turn
from contextpilot.tasks.task import Task


class Retrieve(PromptedBaseline):
    prompt_files = ("retrieve_prompt.txt",)

    async def turns(self, session: Session, task: Task, seed: int) -> AsyncIterator[Turn]:
        document = await session.runner.documents.open(task.document)
        hits = await document.search(task.question.split())
        # The best come first, so a prompt that is too small loses the worst.
        text = GAP.join(document.chunks[hit.chunk_id].content for hit in hits)
        prompt = await self.fit(text, beginning, partial(self.question_on, task), session.renderer)
        yield await self.ask(session, task, prompt, seed)
