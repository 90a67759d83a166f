"""Tells a broken set-up from a weak model, by episodes that end with no valid call or at a limit before any read."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from contextpilot.agent.tool import Effect
from contextpilot.agent.tools import BUILT_IN
from contextpilot.rollout.tree import Node, Tree

_READS = {tool.name for tool in BUILT_IN if tool.effect is Effect.READ}
_CALL_AS_TEXT = re.compile(r'<tool_call>|<function=|\[TOOL_CALLS\]|"name"\s*:')
_EXAMPLE_CHARS = 300
# A chat server counts with its own tokenizer, so a turn that it cut off may look a little shorter here.
_NEARLY_FULL = 0.9
_TOOL_CALLING = (
    "Start it with tool calling on (vLLM: --enable-auto-tool-choice --tool-call-parser; llama.cpp: --jinja, and "
    "--chat-template-file if the model's own template lists no tools), or set POLICY_API=tokens."
)
_SAME_AGENT = (
    "A trained model needs the `agent` setting that it was trained with, such as agent=tiny or agent=small, "
    "unless it is read from a folder that carries it."
)


@dataclass(frozen=True)
class Symptom:
    """The last turn of an episode that points at the set-up. It is small enough to send from a worker."""

    task_id: str
    stop_reason: str
    example: str
    output_tokens: int
    still_thinking: bool
    call_as_text: bool
    has_called: bool
    gated: bool


def symptoms_of(tree: Tree) -> list[Symptom | None]:
    """One entry for each initial rollout that no service ended: its symptom, or None if it shows none."""
    symptoms: list[Symptom | None] = []
    total = 0.0  # Rounded as a whole, so that fractions of rollouts add up.
    for path, rollouts in tree.rollout_paths():
        if not path[-1].failure:
            total += rollouts
            symptoms += [_symptom(tree.task_id, path)] * (round(total) - len(symptoms))
    return symptoms


def diagnose(
    symptoms: Sequence[Symptom | None], *, turn_tokens: int, chat: bool = False, tools: bool = True
) -> str | None:
    """Name the likely cause and show a turn, if most episodes have a symptom.

    With `chat` a server parses the calls. Without `tools`, as in a baseline, the reply itself is the answer.
    """
    found = [symptom for symptom in symptoms if symptom]
    if 2 * len(found) <= len(symptoms):
        return None
    causes = [likely_cause(symptom, turn_tokens=turn_tokens, chat=chat, tools=tools) for symptom in found]
    ((cause, _),) = Counter(causes).most_common(1)
    example = found[causes.index(cause)]
    ending = "no valid tool call, or at a limit before any read" if tools else "no answer"
    return (
        f"The set-up may be broken: {len(found)} of {len(symptoms)} episodes ended with {ending}.\n"
        f"  The last turn on {example.task_id!r} ({example.stop_reason}): {example.example!r}\n"
        f"  Likely cause: {cause}"
    )


def likely_cause(symptom: Symptom, *, turn_tokens: int, chat: bool, tools: bool = True) -> str:
    limit = f"contextpilot.limits.turn_tokens={turn_tokens}"
    if symptom.still_thinking:
        switch = "in the server's options" if chat else "with +contextpilot.template.arguments.enable_thinking=false"
        return f"The model was cut off while thinking, by the turn's limit. Raise {limit}, or end thinking {switch}."
    if not tools:
        return "The model writes no text when it has no tools, as may one that was trained only as an agent."
    if symptom.stop_reason == "turn_limit":
        gating = " Gating refuses a call out of order: try contextpilot.agent.gating=false." if symptom.gated else ""
        return f"The agent used up contextpilot.limits.turns before it read anything. {_SAME_AGENT}{gating}"
    never_called = chat and not symptom.has_called
    if symptom.output_tokens >= _NEARLY_FULL * turn_tokens:
        advice = f"If it is prose, the server may ignore the tools. {_TOOL_CALLING}" if never_called else _SAME_AGENT
        return f"The turn was cut off by its limit, {limit}. Raise it if the text makes sense. {advice}"
    if symptom.stop_reason == "token_limit":
        return f"contextpilot.limits.stop_tokens or episode_tokens leaves no room to read. {_SAME_AGENT}"
    if never_called:
        fault = "leaves tool calls in the text" if symptom.call_as_text else "ignores the tools"
        return f"The server {fault}. {_TOOL_CALLING} {_SAME_AGENT}"
    return f"The model does not know this prompt, these tools or the template's form of a call. {_SAME_AGENT}"


def _symptom(task_id: str, path: Sequence[Node]) -> Symptom | None:
    stop_reason = str(path[-1].stop_reason)
    sampled = [node for node in path if not node.inserted]
    calling = [node for node in sampled if node.message.calls]
    has_read = any(node.message.calls[0].name in _READS and not node.tool_error for node in calling)
    if stop_reason == "finished" or (has_read and stop_reason != "no_call"):
        return None
    last = sampled[-1]
    text = last.message.content
    only_reasoning = bool(last.message.reasoning) and not text.strip()
    unclosed = text.count("<think>") > text.count("</think>")
    return Symptom(
        task_id=task_id,
        stop_reason=stop_reason,
        example=_example(last),
        output_tokens=len(last.output),
        still_thinking=(only_reasoning or unclosed) and not (last.message.calls or last.malformed_calls),
        call_as_text=bool(_CALL_AS_TEXT.search(text)),
        has_called=bool(calling) or last.malformed_calls > 0,
        gated=bool(last.offer),
    )


def _example(turn: Node) -> str:
    """The turn's text, call and result, with both ends kept if it is long."""
    calls = [f"{call.name}({json.dumps(call.arguments, ensure_ascii=False)})" for call in turn.message.calls]
    text = " ".join([turn.message.reasoning, turn.message.content, *calls, *turn.results]).strip()
    half = _EXAMPLE_CHARS // 2
    return text if len(text) <= _EXAMPLE_CHARS else f"{text[:half]} ... {text[-half:]}"
