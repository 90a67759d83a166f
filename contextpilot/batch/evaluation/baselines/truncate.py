"""The baseline `truncate`: one request that holds as much of the document's two ends as fits."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from itertools import islice

from tokenizers import Tokenizer

from contextpilot.batch.evaluation.baselines.prompted import GAP, PromptedBaseline
from contextpilot.batch.session import Session
from contextpilot.documents.tokens import token_spans
from contextpilot.rollout.tree import Turn
from contextpilot.tasks.task import Task


class Truncate(PromptedBaseline):
    prompt_files = ("baseline_prompt.txt",)

    async def turns(self, session: Session, task: Task, seed: int) -> AsyncIterator[Turn]:
        text = await asyncio.to_thread(task.document.read_unchanged)
        prompt = await self.fit(text, without_middle, partial(self.question_on, task), session.renderer)
        yield await self.ask(session, task, prompt, seed)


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
