"""What a tool is: typed arguments, an effect, and a function from one context to the next."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

from contextpilot.agent.arguments import Arguments
from contextpilot.agent.context import Context
from contextpilot.documents.compression import Compressor
from contextpilot.documents.document import Document
from contextpilot.documents.embeddings import Embedder


class Effect(Enum):
    """What a call did, as far as the episode loop cares."""

    NONE = "none"
    READ = "read"
    MEMORY = "memory"
    EDIT = "edit"
    FINISH = "finish"


@dataclass(frozen=True)
class Workspace:
    """What a tool may use besides the context."""

    document: Document
    compressor: Compressor
    turns_used: int
    turns_left: int
    tokens_left: int
    embedder: Embedder | None = None


@dataclass(frozen=True)
class Outcome:
    """What a tool returns: the next context, and the result that the model reads."""

    context: Context
    result: dict[str, Any]
    answer: str | None = None
    """The final answer, from a tool whose effect is FINISH."""
    idle: bool = False
    """This call did not have the tool's usual effect."""


Run = Callable[[Context, Any, Workspace], Awaitable[Outcome]]
Reshape = Callable[[dict[str, Any], Any, Context], dict[str, Any]]
"""Takes a tool's result, the call's arguments and the context after it."""


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    arguments: type[Arguments]
    run: Run
    """Gets the context that ends with the calling turn. Raises `Mistake` where the agent is at fault."""
    effect: Effect = Effect.NONE
    disposable: bool = False
    """A forced cleanup may delete its results. It may always delete those of a READ."""
    needs: tuple[str, ...] = ()
    """The tools that must be on offer with it."""


def tool(
    name: str,
    description: str,
    arguments: type[Arguments] = Arguments,
    *,
    effect: Effect = Effect.NONE,
    disposable: bool = False,
    needs: tuple[str, ...] = (),
) -> Callable[[Run], Tool]:
    """Make a `Tool` of an `async def (context, args, workspace) -> Outcome`."""
    return lambda run: Tool(name, description, arguments, run, effect, disposable, needs)


def reshaped(original: Tool, reshape: Reshape) -> Tool:
    """The same tool, with its results in another form."""

    async def run(context: Context, args: Any, workspace: Workspace) -> Outcome:
        outcome = await original.run(context, args, workspace)
        return replace(outcome, result=reshape(outcome.result, args, outcome.context))

    return replace(original, run=run)
