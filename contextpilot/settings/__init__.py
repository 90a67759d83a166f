"""The `contextpilot` node of the configuration. Its defaults stand in this package and nowhere else."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from contextpilot.settings.batch import BatchSettings, FilterSettings
from contextpilot.settings.evaluation import EvaluationSettings
from contextpilot.settings.policy import PolicySettings, ServeSettings
from contextpilot.settings.references import built_in_or_reference
from contextpilot.settings.section import Section
from contextpilot.settings.services import (
    CompressionSettings,
    EmbeddingSettings,
    JudgeSettings,
    RetrySettings,
    SearchSettings,
    UnscoredSettings,
)


class AgentSettings(Section):
    tools: tuple[str, ...] | None = Field(default=None, description="Names of the tools on offer; null offers all.")
    extra_tools: tuple[str, ...] = Field(default=(), description="Your own tools, each as `module:attribute`.")
    gating: bool = Field(
        default=False, description="Offer only the tools that may come next, and require a call. `eval` turns it on."
    )
    memory_layout: Literal["first", "last"] = Field(
        default="first", description="Stored keys are listed after the question, or `last`, after the latest result."
    )
    system_prompt_file: str | None = Field(default=None, description="Replaces configs/contextpilot_system_prompt.txt.")
    tool_descriptions_file: str | None = Field(default=None, description="OpenAI tools JSON, or verl's tool YAML.")
    stubs_file: str | None = Field(
        default=None, description="YAML or JSON with the texts that stand in edited messages."
    )


class TemplateSettings(Section):
    file: str | None = Field(default=None, description="A Jinja chat template that replaces the model's.")
    arguments: dict[str, bool | int | str] = Field(
        default={}, description="Template variables, such as `enable_thinking`."
    )


class Limits(Section):
    turns: PositiveInt = Field(default=100, description="Sampled turns in an episode.")
    turn_tokens: PositiveInt = Field(default=2048, description="Tokens generated in a turn.")
    episode_tokens: PositiveInt | None = Field(
        default=None, description="Tokens generated in an episode, with those that a branch inherits; null is no limit."
    )
    context_tokens: PositiveInt = Field(default=40960, description="The model's window.")
    cleanup_tokens: PositiveInt = Field(
        default=24000, description="Past this prompt size, results are deleted by force."
    )
    stop_tokens: PositiveInt = Field(default=26000, description="A prompt still past this size ends the episode.")
    segment_tokens: PositiveInt = Field(default=16384, description="Tokens that a training row holds after its prompt.")

    def fits(self, prompt_tokens: int) -> bool:
        """Whether a prompt of this size may be sent, with room for at least one token."""
        return prompt_tokens <= self.stop_tokens and prompt_tokens < self.context_tokens

    def tokens_to_generate(self, generated: int) -> int:
        """The most tokens that the next turn may have, once the episode has generated this many."""
        if self.episode_tokens is None:
            return self.turn_tokens
        return max(0, min(self.turn_tokens, self.episode_tokens - generated))

    def longest_row(self, train_on_cleanup: bool) -> int:
        """Only a cleanup turn is taken from a prompt past the stop threshold."""
        return min(
            self.context_tokens, self.context_tokens if train_on_cleanup else self.stop_tokens + self.turn_tokens
        )

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        for lesser, greater in (
            ("cleanup_tokens", "stop_tokens"),
            ("stop_tokens", "context_tokens"),
            ("turn_tokens", "segment_tokens"),
        ):
            if getattr(self, lesser) > getattr(self, greater):
                raise ValueError(
                    f"{lesser} ({getattr(self, lesser)}) must not exceed {greater} ({getattr(self, greater)})"
                )
        return self


class Sampling(Section):
    temperature: float = Field(default=0.7, ge=0, description="0 is greedy, which only validation allows.")
    top_p: float = Field(default=0.8, gt=0, le=1, description="1 turns it off.")
    top_k: int = Field(default=20, ge=-1, description="-1 or 0 turns it off.")


class DocumentSettings(Section):
    chunk_tokens: PositiveInt = Field(
        default=4000, description="A chunk's size; it may end early within its last tenth."
    )
    search_hits: PositiveInt = Field(default=10, description="Chunks that a search returns.")
    word_fallback: bool = Field(default=True, description="A phrase that finds nothing is searched for by its words.")
    highlights: NonNegativeInt = Field(default=2, description="Highlights for each hit.")
    highlight_chars: PositiveInt = Field(default=512, description="The rough length of a highlight.")
    cached_documents: PositiveInt = Field(default=32, description="Chunked and indexed documents that a worker keeps.")
    cached_megabytes: PositiveInt = Field(default=32, description="The most text that those hold, the newest aside.")


class RolloutSettings(Section):
    initial: PositiveInt = Field(default=8, description="Initial rollouts of a query.")
    segments_per_rollout: PositiveInt = Field(default=8, description="Segments kept of each initial rollout.")
    row_budget: PositiveInt = Field(default=128, description="Training rows of a query.")
    rows_per_branch: PositiveInt = Field(default=5, description="Free rows that pay for one branch.")
    concurrent_branches: PositiveInt = Field(default=64, description="Branches of a query that run at once.")
    branching: Annotated[str, built_in_or_reference("sensitivity", "entropy", "context", "random", "none")] = Field(
        default="sensitivity", description="How the actions to sample again are ranked; or `module:attribute`."
    )
    context_weight: float = Field(default=1.0, description="Weight of the change in context size in the sensitivity.")
    entropy_weight: float = Field(default=1.0, description="Weight of the change in entropy in the sensitivity.")
    credit: Annotated[str, built_in_or_reference("subtree", "balanced", "outcome")] = Field(
        default="subtree", description="`subtree`, `balanced`, `outcome` (plain GRPO), or `module:attribute`."
    )
    train_on_cleanup: bool = Field(default=False, description="Give loss to the inserted cleanup turns.")
    seed: NonNegativeInt = Field(default=42, description="The run's seed.")

    @model_validator(mode="after")
    def _check_budget(self) -> Self:
        if self.row_budget < self.initial:
            raise ValueError(f"row_budget ({self.row_budget}) leaves no row for some of the {self.initial} rollouts")
        return self


class SynthSettings(Section):
    train_tasks: PositiveInt = Field(default=512, description="Training tasks to generate.")
    val_tasks: PositiveInt = Field(default=64, description="Validation tasks to generate.")
    kinds: tuple[Literal["lookup", "chain", "correction", "gather"], ...] = Field(
        default=("lookup", "chain", "correction", "gather"),
        min_length=1,
        description="Taken in turn; repeat one for more.",
    )
    document_scale: float = Field(
        default=4.0, gt=0, description="A document's words, as a multiple of `cleanup_tokens`."
    )
    seed: NonNegativeInt = Field(default=0, description="The same seed gives the same files.")


class WarmStartSettings(Section):
    from_scratch: bool = Field(
        default=False, description="Make a new small model and tokenizer instead of loading one."
    )
    width: PositiveInt = Field(default=96, multiple_of=32, description="The new model's hidden size.")
    layers: PositiveInt = Field(default=3, description="The new model's depth.")


class TrainingSettings(Section):
    optimizer_steps: PositiveInt = Field(
        default=16, description="Optimizer steps for each batch, however many rows it has."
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


class ScoringSettings(Section):
    packed: bool | None = Field(
        default=None, description="Compute the prefixes that rows share once. null does on CPUs, and not on GPUs."
    )
    logit_tokens: PositiveInt = Field(default=512, description="Positions of a pack that have logits at one time.")


class Settings(Section):
    agent: AgentSettings = AgentSettings()
    template: TemplateSettings = TemplateSettings()
    limits: Limits = Limits()
    sampling: Sampling = Sampling()
    documents: DocumentSettings = DocumentSettings()
    rollout: RolloutSettings = RolloutSettings()
    training: TrainingSettings = TrainingSettings()
    scoring: ScoringSettings = ScoringSettings()
    synth: SynthSettings = SynthSettings()
    warm_start: WarmStartSettings = WarmStartSettings()
    grader: Annotated[str, built_in_or_reference("auto", "exact")] = Field(
        default="auto",
        description="Open answers go to the judge, or with `exact` to exact match; or `module:attribute`.",
    )
    policy: PolicySettings = PolicySettings()
    serve: ServeSettings = ServeSettings()
    batch: BatchSettings = BatchSettings()
    filter: FilterSettings = FilterSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    judge: JudgeSettings = JudgeSettings()
    search: SearchSettings = SearchSettings()
    compression: CompressionSettings = CompressionSettings()
    embeddings: EmbeddingSettings = EmbeddingSettings()
    retry: RetrySettings = RetrySettings()
    unscored: UnscoredSettings = UnscoredSettings()
