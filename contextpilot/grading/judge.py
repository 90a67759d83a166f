"""Open answers: a model's verdict, asked for once for each question, truth, answer and guidance."""

import asyncio
import hashlib
from collections import OrderedDict
from dataclasses import dataclass

from contextpilot.clients.endpoint import Endpoint
from contextpilot.clients.keys import Keys
from contextpilot.clients.usage import Usage
from contextpilot.grading.judge_prompt import JudgePrompt, read_verdict
from contextpilot.settings.services import JudgeSettings, RetrySettings

SERVICE = "judge"


@dataclass
class _Call:
    task: asyncio.Task[bool]
    waiters: int = 0


class Judge:
    def __init__(self, settings: JudgeSettings, keys: Keys, retry: RetrySettings, usage: Usage) -> None:
        self._settings = settings
        self._usage = usage
        self._prompt = JudgePrompt(settings.prompt_file)
        self._endpoint = Endpoint(SERVICE, settings, keys.openai_api_key, keys, retry, usage)
        self._verdicts: OrderedDict[bytes, bool] = OrderedDict()
        self._calls: dict[bytes, _Call] = {}

    async def accepts(self, question: str, truth: str, answer: str, rubric: str = "") -> bool:
        if not answer.strip():
            return False
        prompt = self._prompt.fill(question, [truth], answer, rubric)
        case = hashlib.sha256(prompt.encode(errors="surrogatepass")).digest()
        if case in self._verdicts:
            self._usage[f"{SERVICE}/cache_hits"] += 1
            self._verdicts.move_to_end(case)
            return self._verdicts[case]
        return await self._join_call(case, prompt)

    async def check(self) -> None:
        """Any verdict passes: this tests the server and the prompt's format, and not the judge's skill."""
        await self._ask(self._prompt.fill("How many days does a week have?", ["7"], "Seven."))

    async def aclose(self) -> None:
        tasks = [call.task for call in self._calls.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._endpoint.aclose()

    async def _join_call(self, case: bytes, prompt: str) -> bool:
        """A call lasts for as long as anyone waits for it."""
        call = self._calls.get(case)
        if call and not call.task.done():
            self._usage[f"{SERVICE}/cache_hits"] += 1
        else:
            call = self._calls[case] = _Call(asyncio.create_task(self._ask_and_keep(case, prompt)))
        call.waiters += 1
        try:
            return await asyncio.shield(call.task)
        finally:
            call.waiters -= 1
            if not call.waiters and self._calls.get(case) is call:
                call.task.cancel()
                del self._calls[case]

    async def _ask_and_keep(self, case: bytes, prompt: str) -> bool:
        verdict = self._verdicts[case] = await self._ask(prompt)
        if len(self._verdicts) > self._settings.cached_verdicts:
            self._verdicts.popitem(last=False)
        return verdict

    async def _ask(self, prompt: str) -> bool:
        messages = [{"role": "user", "content": prompt}]
        # The last verdict of a reply that was cut off may be a quoted one.
        return await self._endpoint.chat(messages, read_verdict, accept_cut_off=False, **self._settings.options)
