"""Tools as a user would write them, and a few as a user should not."""

from contextpilot.agent import Arguments, Effect, Mistake, Outcome, Text, tool


class CountArguments(Arguments):
    """Not for the model."""

    title: Text


class Nested(Arguments):
    child: "Nested | None" = None


@tool("countWord", "Count a word in the document.", CountArguments)
async def count_word(context, args, workspace):
    if " " in args.title:
        raise Mistake("Give one word.")
    count = sum(chunk.content.count(args.title) for chunk in workspace.document.chunks)
    calls = context.extras.get("calls", 0) + 1
    return Outcome(context.with_extra("calls", calls), {"count": count, "calls": calls})


@tool("readLast", "Read the last chunk.", effect=Effect.READ)
async def read_last(context, args, workspace):
    return Outcome(context, {"text": workspace.document.chunks[-1].content})


@tool("refuse", "Return an error.", effect=Effect.MEMORY)
async def refuse(context, args, workspace):
    return Outcome(context.with_extra("changed", True), {"error": "No."})


@tool("crash", "Has a bug.")
async def crash(context, args, workspace):
    return Outcome(context, {"ratio": 1 / 0})


@tool("mute", "Finishes with no answer.", effect=Effect.FINISH)
async def mute(context, args, workspace):
    return Outcome(context, {})


@tool("blocking", "Is not async.")
def blocking(context, args, workspace):
    return Outcome(context, {})


clash = tool("finish", "Takes a name in use.")(crash.run)
spaced = tool("two words", "Has a bad name.")(crash.run)
untyped = tool("untyped", "Has no argument model.", dict)(crash.run)
recursive = tool("recursive", "Has endless arguments.", Nested)(crash.run)
