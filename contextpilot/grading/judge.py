"""Grades open answers by a model's verdict."""

import hashlib

from async_lru import alru_cache

from contextpilot.clients.endpoint import Endpoint
from contextpilot.clients.keys import Keys
from contextpilot.clients.usage import Usage
from contextpilot.grading.judge_prompt import JudgePrompt, read_verdict
from contextpilot.settings.services import JudgeSettings, RetrySettings
from contextpilot.tasks.task import Task

SERVICE = "judge"


class Judge:
    def __init__(self, settings: JudgeSettings, keys: Keys, retry: RetrySettings, usage: Usage) -> None:
        self._options = settings.options
        self._usage = usage
        self._prompt = JudgePrompt(settings.prompt_file)
        self._endpoint = Endpoint(SERVICE, settings, keys, retry, usage)
        # Equal prompts share a call, even one in flight, so equal answers get equal grades from a judge that samples.
        self._ask_once = alru_cache(settings.cached_verdicts, key=_digest)(self._ask)

    async def grade(self, task: Task, answer: str) -> bool:
        if not answer.strip():
            return False
        prompt = self._prompt.fill(task.question, task.answers, answer, task.rubric)
        if self._ask_once.cache_contains(prompt):
            self._usage[f"{SERVICE}/cache_hits"] += 1
        return await self._ask_once(prompt)

    async def check(self) -> None:
        """Test the server and the prompt's format. Any verdict passes, since this is no test of the judge's skill."""
        await self._ask(self._prompt.fill("How many days does a week have?", ["7"], "Seven."))

    async def aclose(self) -> None:
        await self._ask_once.cache_close()
        await self._endpoint.aclose()

    async def _ask(self, prompt: str) -> bool:
        messages = [{"role": "user", "content": prompt}]
        # The last verdict of a reply that was cut off may be a quoted one.
        return await self._endpoint.chat(messages, read_verdict, accept_cut_off=False, **self._options)


def _digest(prompt: str) -> bytes:
    return hashlib.sha256(prompt.encode(errors="surrogatepass")).digest()
