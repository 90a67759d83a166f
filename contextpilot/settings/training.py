"""The RL update, the warm start and its generated tasks."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from contextpilot.settings.section import Section


class TrainingSettings(Section):
    optimizer_steps: PositiveInt = Field(
        default=16, description="Optimizer steps for each batch, however many rows it has."
    )
    skip_by_history: bool = Field(
        default=False, description="A task whose last n queries had no signal is tried with the chance 1 / (n + 1)."
    )
    refills: NonNegativeInt = Field(
        default=0, description="Dynamic sampling: how often a query with no signal is replaced by another task's."
    )
    kl_tokens: Literal["all", "uncredited"] = Field(
        default="all",
        description="The tokens under the KL term; `uncredited` have no advantage, in a query with signal.",
    )
    saved_trees: NonNegativeInt | None = Field(default=2, description="Trees saved of each step; null saves all.")
    agent_nodes: str = Field(
        default="any",
        description="Where agent workers run: `any` node, `cpu` for those with no GPU, or a Ray resource.",
    )
    generate_timeout: PositiveFloat = Field(
        default=1800.0, description="Seconds for one turn's request to a rollout server."
    )
    sync_timeout: PositiveFloat = Field(default=1800.0, description="Seconds for one weight sync.")
    check_memory: bool = Field(default=True, description="Preflight holds the run's plan against the GPU's memory.")


class ScoringSettings(Section):
    packed: bool | None = Field(
        default=None, description="Compute the prefixes that rows share once. null does on CPUs, and not on GPUs."
    )
    pack_tokens: PositiveInt | None = Field(
        default=None, description="Limits every pass's packs, down to 1.25 times the longest row."
    )
    logit_tokens: PositiveInt = Field(default=512, description="Positions of a pack that have logits at one time.")
    forward_multiple: PositiveInt = Field(
        default=4, description="A log-prob pass's pack is this many times the update's, unless its budget is set."
    )
    old_logprobs: Literal["pass", "update"] = Field(
        default="pass", description="`update` takes them from the update's own forward pass, so nothing is clipped."
    )
    skip_silent_rows: bool = Field(
        default=False,
        description="Leave out rows with no advantage, even from the entropy term or a KL term on all tokens.",
    )


class WarmStartSettings(Section):
    from_scratch: bool = Field(
        default=False, description="Make a new small model and tokenizer instead of loading one."
    )
    width: PositiveInt = Field(default=96, multiple_of=32, description="The new model's hidden size.")
    layers: PositiveInt = Field(default=3, description="The new model's depth.")
    episode_batches: bool = Field(
        default=True, description="Shuffle whole episodes, whose rows then share a pack, and not single rows."
    )
    whole_episodes: PositiveInt | None = Field(
        default=None, description="The teacher's further episodes become reading drills; null keeps all whole."
    )
    any_hit: bool = Field(
        default=False, description="On generated tasks, the teacher reads a random hit first, and not the last."
    )


class SynthSettings(Section):
    train_tasks: PositiveInt = Field(default=512, description="Training tasks to generate.")
    val_tasks: PositiveInt = Field(default=64, description="Validation tasks to generate.")
    kinds: tuple[Literal["lookup", "chain", "correction", "gather", "repeat"], ...] = Field(
        default=("lookup", "chain", "correction", "gather"),
        min_length=1,
        description="Taken in turn; repeat one for more.",
    )
    document_scale: float = Field(
        default=4.0, gt=0, description="A document's words, as a multiple of `cleanup_tokens`."
    )
    seed: NonNegativeInt = Field(default=0, description="The same seed gives the same files.")
