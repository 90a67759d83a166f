"""The simpler ways to answer that an evaluation compares the agent with."""

from contextpilot.batch.evaluation.baselines.base import Baseline
from contextpilot.batch.evaluation.baselines.memory import Memory
from contextpilot.batch.evaluation.baselines.retrieve import Retrieve
from contextpilot.batch.evaluation.baselines.truncate import Truncate
from contextpilot.batch.evaluation.baselines.window import Window

BASELINES: dict[str, type[Baseline]] = {"truncate": Truncate, "retrieve": Retrieve, "window": Window, "memory": Memory}
