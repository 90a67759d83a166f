"""Tools that steer the episode."""

from contextpilot.agent.arguments import Arguments, Content, Text
from contextpilot.agent.context import Context
from contextpilot.agent.tool import Effect, Outcome, Workspace, tool


class PlanArguments(Arguments):
    strategy: Content


class FinishArguments(Arguments):
    answer: Text


@tool("plan", "Write down what you will do next, and why.", PlanArguments)
async def plan(context: Context, args: PlanArguments, workspace: Workspace) -> Outcome:
    return Outcome(context, {"status": "success"})


@tool("checkBudget", "See the turns used, the turns left, and the tokens left before results are deleted by force.")
async def check_budget(context: Context, args: Arguments, workspace: Workspace) -> Outcome:
    result = {
        "conv_rounds": workspace.turns_used,
        "available_rounds": workspace.turns_left,
        "available_tokens": workspace.tokens_left,
    }
    return Outcome(context, result)


@tool("finish", "Give the final answer and end the task.", FinishArguments, effect=Effect.FINISH)
async def finish(context: Context, args: FinishArguments, workspace: Workspace) -> Outcome:
    return Outcome(context, {"status": "success"}, answer=args.answer)
