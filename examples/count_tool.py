"""Gives the agent one more tool, and asks a question that needs it.

    python examples/count_tool.py FILE "How often does the word harbour occur?"

The model is named as for `contextpilot ask`: see docs/ask.md.
"""

import re
import sys

import contextpilot
from contextpilot.agent import Arguments, Context, Mistake, Outcome, Text, Workspace, tool


class CountArguments(Arguments):
    word: Text


@tool("countWord", "Count how often one word occurs in the whole document.", CountArguments)
async def count_word(context: Context, args: CountArguments, workspace: Workspace) -> Outcome:
    if len(args.word.split()) != 1:
        raise Mistake("Give one word.")  # The model reads this, and can try again.
    text = "".join(chunk.content for chunk in workspace.document.chunks)
    found = re.findall(rf"(?<!\w){re.escape(args.word.strip())}(?!\w)", text, re.IGNORECASE)
    return Outcome(context, {"count": len(found)})


def show(step: contextpilot.Step) -> None:
    print(f"{step.number}. {step.tool!r} {step.arguments}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        result = contextpilot.ask(sys.argv[2], path=sys.argv[1], tools=[count_word], on_step=show)
    except (contextpilot.UserError, contextpilot.ServiceError) as error:
        sys.exit(str(error))
    print(f"{result.stop_reason}: {result.answer!r}")
