"""Ask the agent a question from Python. `contextpilot` exports these names; docs/ask.md describes them."""

import asyncio
import inspect
from collections.abc import Callable, Sequence

from contextpilot.agent.tool import Tool
from contextpilot.api.inputs import Paths, prepare
from contextpilot.api.results import Passage, Result, Step, chunks_read, step_of
from contextpilot.errors import ServiceError, UserError
from contextpilot.rollout.tree import Turn

__all__ = ["Passage", "Result", "Step", "ask", "ask_async"]


async def ask_async(
    question: str,
    *,
    path: Paths | None = None,
    text: str | None = None,
    overrides: Sequence[str] = (),
    tools: Sequence[Tool] = (),
    on_step: Callable[[Step], object] | None = None,
) -> Result:
    """Answer a question as `ask` does, in a running event loop. Several may run at once."""
    if inspect.iscoroutinefunction(on_step):
        raise UserError("on_step must be a plain function, not an `async def`.")
    prepared, document = await asyncio.to_thread(prepare, question, path, text, overrides, tools)
    steps: list[Step] = []

    def on_turn(turn: Turn) -> None:
        if not turn.failure:
            steps.append(step_of(turn, len(steps) + 1))
            if on_step:
                on_step(steps[-1])

    tree, chunks = await prepared.play(on_turn)
    last = tree.nodes[-1]
    if last.failure:
        raise ServiceError(last.failure.service, last.failure.problem)
    passages = [passage for chunk_id in chunks_read(steps) for passage in document.passages(chunks, chunk_id)]
    return Result(last.answer, str(last.stop_reason), tuple(steps), prepared.likely_cause(tree), tuple(passages))


def ask(
    question: str,
    *,
    path: Paths | None = None,
    text: str | None = None,
    overrides: Sequence[str] = (),
    tools: Sequence[Tool] = (),
    on_step: Callable[[Step], object] | None = None,
) -> Result:
    """Answer a question on `text`, or on `path`: a file (text, Markdown, HTML or PDF), a folder, or a list of them.

    Settings come from `overrides` (`key=value`), the environment and `.env`, as for the command. `tools` are offered
    beside the built-in ones, and `on_step` gets each step as it ends. Raises `UserError` for bad input or settings,
    and `ServiceError` for an outage that outlasts its retries.
    """
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        raise UserError("An event loop is running, as in a notebook: use `await contextpilot.ask_async(...)`.")
    return asyncio.run(ask_async(question, path=path, text=text, overrides=overrides, tools=tools, on_step=on_step))
