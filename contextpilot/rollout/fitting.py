"""Whether each task's first prompt leaves room for a turn."""

from collections.abc import Sequence

from contextpilot.agent.agent import Agent
from contextpilot.checklist import refuse_any
from contextpilot.errors import UserError
from contextpilot.rendering.renderer import Renderer
from contextpilot.settings import Limits
from contextpilot.tasks.faults import RowFaults
from contextpilot.tasks.task import Task

_JOIN_TOKENS = 64


def check_questions_fit(
    tasks: Sequence[Task], agent: Agent, renderer: Renderer, limits: Limits, most: int | None = None, quick: bool = True
) -> None:
    """`most` is a further bound on the first prompt. `quick` renders only the questions that come near it."""

    def prompt_size(question: str) -> int:
        return len(renderer.render(agent.messages(agent.start(question))))

    most, frame = min(most or limits.stop_tokens, limits.stop_tokens, limits.context_tokens - 1), prompt_size("")
    if frame >= most:
        raise UserError(
            f"{tasks[0].origin}{' and every other row' if tasks[1:] else ''}: the system prompt and the tool schemas "
            f"take {frame} tokens before any question, and a prompt may have {most}. "
            "Raise the limits or offer fewer tools."
        )
    faults = RowFaults()
    for task in tasks:
        alone = renderer.codec.count(task.question)
        # Rendering costs the whole frame each time. A template may repeat or escape the question.
        if not (quick and frame + 2 * alone + _JOIN_TOKENS <= most) and (size := prompt_size(task.question)) > most:
            faults.add(
                f"{task.origin}: the question takes {size} tokens with the system prompt and the tool schemas "
                f"({alone} alone), and a prompt may have {most}. Raise the limits or offer fewer tools.",
                cause="size",
            )
    refuse_any(faults.problems("Questions that are too long"))
