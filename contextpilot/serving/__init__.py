"""The policy of a run outside training: a server that is already there, or a model that the run serves itself."""

from contextpilot.serving.checks import policy_problems
from contextpilot.serving.opening import open_policy
from contextpilot.serving.tokenizer import policy_renderer
from contextpilot.serving.vllm.nodes import is_worker_node

__all__ = ["is_worker_node", "open_policy", "policy_problems", "policy_renderer"]
