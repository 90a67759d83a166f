"""The agent: its context, its tools and the messages they make. Exported here is what a custom tool needs."""

from contextpilot.agent.arguments import Arguments, Integer, Text
from contextpilot.agent.context import Context
from contextpilot.agent.mistake import Mistake
from contextpilot.agent.tool import Effect, Outcome, Tool, Workspace, tool

__all__ = ["Arguments", "Context", "Effect", "Integer", "Mistake", "Outcome", "Text", "Tool", "Workspace", "tool"]
