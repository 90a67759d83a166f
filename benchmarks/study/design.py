"""What the study fixes before any run."""

from dataclasses import dataclass, field

# Two chunks seldom fit under the cleanup threshold together, and every task needs two or three.
AGENT = (
    "agent=tiny",
    "contextpilot.documents.chunk_tokens=176",
    "contextpilot.documents.cached_documents=512",
    "contextpilot.limits.cleanup_tokens=480",
    "contextpilot.limits.stop_tokens=560",
    "contextpilot.limits.turns=16",
    "contextpilot.limits.turn_tokens=20",
)
WARM_TASKS = ("contextpilot.synth.kinds=[chain,gather]", "contextpilot.synth.document_scale=20")
TASKS = ("contextpilot.synth.kinds=[chain,gather,gather,gather]", "contextpilot.synth.document_scale=20")
MANAGING = ("note", "deleteContext")
CURRICULUM = ((24, 1280), (64, 640), (176, 1280))
"""The careless warm start's stages: tokens a chunk, and tasks."""
CARELESS_SHARE = 0.5
WARM_ACCURACY = (0.2, 0.6)
SAMPLING = (
    "contextpilot.sampling.temperature=1.0",
    "contextpilot.sampling.top_p=1.0",
    "contextpilot.sampling.top_k=-1",
)
SHORTCUTS = (
    "actor_rollout_ref.actor.use_kl_loss=false",
    # With no top-p or top-k, the sampler's log-probs are the trainer's, which spares a pass.
    "algorithm.rollout_correction.bypass_mode=true",
)
TRAINING = (
    *SAMPLING,
    "contextpilot.rollout.row_budget=128",
    "contextpilot.rollout.segments_per_rollout=8",
    "contextpilot.training.optimizer_steps=2",
    "contextpilot.training.saved_trees=2",
    *SHORTCUTS,
    "actor_rollout_ref.rollout.agent.agent_loop_manager_class=benchmarks.study.pacing.PacedManager",
)
PLAIN = "grpo"
ARMS = {PLAIN: ("none", "outcome")} | {
    branching: (branching, "subtree") for branching in ("sensitivity", "random", "entropy", "context")
}
"""Each arm's branching and credit."""
SPEEDS = ("exact", "fast")
"""The arms of `benchmarks.study.speeds`."""


@dataclass(frozen=True)
class Design:
    warm_seed: int = 42
    warm_start: str = "careless"
    """Or `faithful`, which `contextpilot sft` makes from `warm_tasks` of `warm_pool` tasks."""
    warm_pool: int = 2048
    warm_tasks: int = 1280
    train_tasks: int = 896
    held_out_tasks: int = 256
    """For tuning, and as many others for the test."""
    steps: int = 32
    tuning_steps: int = 16
    test_every: int = 8
    tokens_per_step: int = 6500
    most_queries: int = 24
    learning_rates: list[float] = field(default_factory=lambda: [2e-4, 4e-4])
    tuning_seed: int = 0
