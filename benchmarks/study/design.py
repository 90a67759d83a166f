"""What the study fixes before any run."""

from dataclasses import dataclass, field

# One demonstration in 25 is a correction, which is too few to learn it from. Three tasks in four are, in RL.
WARM_KINDS = ("correction", *("lookup", "chain", "gather") * 8)
KINDS = ("correction", "correction", "correction", "chain")
WARM_ACCURACY = (0.15, 0.5)
TRAINING = (
    "recipe=quickstart",
    # The method's own budgets. The recipe's would cut rows from plain GRPO's longer episodes.
    "contextpilot.rollout.row_budget=128",
    "contextpilot.rollout.segments_per_rollout=8",
    "contextpilot.training.optimizer_steps=1",
    "contextpilot.training.saved_trees=8",
    "actor_rollout_ref.rollout.agent.agent_loop_manager_class=benchmarks.study.pacing.PacedManager",
)
PLAIN = "grpo"
ARMS = {
    PLAIN: ("method=grpo",),
    "adaptive": ("method=grpo", "contextpilot.rollout.extra=8", "contextpilot.training.skip_by_history=true"),
    "paper": ("method=paper",),
    "best": ("method=best", "contextpilot.rollout.row_budget=256"),  # Its own, which the above would replace.
}
"""Each arm's overrides."""


@dataclass(frozen=True)
class Design:
    warm_seed: int = 42
    warm_tasks: int = 768
    train_tasks: int = 1024
    held_out_tasks: int = 192
    """For tuning, and as many others for the test."""
    steps: int = 32
    test_every: int = 4
    tokens_per_step: int = 2200
    most_queries: int = 64
    learning_rates: list[float] = field(default_factory=lambda: [8e-4, 16e-4])
    tuning_seed: int = 0
