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
    """Refuse tasks whose first prompt passes the limits, or `most`. `quick` renders only those that come near."""

    def prompt_size(question: str) -> int:
        context = agent.start(question)
        messages = agent.messages(context)
        size = len(renderer.render(messages))
        if not agent.gated:
            return size
        # Fewer tools can take more tokens: a tokenizer made for one prompt spells out any other.
        return max(size, len(renderer.render(messages, agent.gated_schemas(context))))

    most = min(most or limits.stop_tokens, limits.stop_tokens, limits.context_tokens - 1)
    advice = "Raise the limits or offer fewer tools."
    if agent.gated:
        advice += " A model that was trained without gating needs contextpilot.agent.gating=false."
    frame = prompt_size("")
    if frame >= most:
        raise UserError(
            f"{tasks[0].origin}{' and every other row' if tasks[1:] else ''}: the system prompt and the tool schemas "
            f"take {frame} tokens before any question, and a prompt may have {most}. {advice}"
        )
    faults = RowFaults()
    for task in tasks:
        alone = renderer.codec.count(task.question)
        # Rendering costs the whole frame each time. A template may repeat or escape the question.
        if quick and frame + 2 * alone + _JOIN_TOKENS <= most:
            continue
        size = prompt_size(task.question)
        if size > most:
            faults.add(
                f"{task.origin}: the question takes {size} tokens with the system prompt and the tool schemas "
                f"({alone} alone), and a prompt may have {most}. {advice}",
                cause="size",
            )
    refuse_any(faults.problems("Questions that are too long"))
