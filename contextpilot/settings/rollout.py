"""How episodes are bounded, sampled, branched and credited."""

from typing import Annotated, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from contextpilot.settings.references import built_in_or_reference
from contextpilot.settings.section import Section

_BRANCHING = ("sensitivity", "entropy", "context", "random", "none", "distinct")
_CREDIT_BY_SEGMENT = ("subtree", "balanced", "outcome")
_CREDIT_BY_ROLLOUT = ("pooled", "shared_states")
Cost = Annotated[float, Field(ge=0, allow_inf_nan=False)]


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
        """The most tokens in a prompt and its turn. Only a cleanup turn follows a prompt past `stop_tokens`."""
        return min(
            self.context_tokens, self.context_tokens if train_on_cleanup else self.stop_tokens + self.turn_tokens
        )

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        self._require_order("cleanup_tokens", "stop_tokens")
        self._require_order("stop_tokens", "context_tokens")
        self._require_order("turn_tokens", "segment_tokens")
        return self


class Sampling(Section):
    temperature: float = Field(default=0.7, ge=0, description="0 is greedy, which only validation allows.")
    top_p: float = Field(default=0.8, gt=0, le=1, description="1 turns it off.")
    top_k: int = Field(default=20, ge=-1, description="-1 or 0 turns it off.")


class RewardSettings(Section):
    no_call_penalty: Cost = Field(default=0.5, description="Subtracted if a turn had no valid call.")
    error_penalty: Cost = Field(default=0.5, description="Subtracted if a tool gave an error, or a limit was reached.")
    token_cost: Cost = Field(default=0.0, description="Subtracted for each 1,000 generated tokens.")
    function: Annotated[str, built_in_or_reference()] | None = Field(
        default=None, description="`module:attribute` of a function that replaces the whole sum."
    )


class RolloutSettings(Section):
    initial: PositiveInt = Field(default=8, description="Initial rollouts of a query.")
    extra: NonNegativeInt = Field(
        default=0, description="More of them where their rewards differ, or did when the task was last tried."
    )
    segments_per_rollout: PositiveInt = Field(default=8, description="Segments kept of each initial rollout.")
    row_budget: PositiveInt = Field(default=128, description="Training rows of a query.")
    rows_per_branch: PositiveInt = Field(default=5, description="Free rows that pay for one branch.")
    concurrent_branches: PositiveInt = Field(default=64, description="Branches of a query that run at once.")
    branching: Annotated[str, built_in_or_reference(*_BRANCHING)] = Field(
        default="sensitivity", description="How the actions to sample again are ranked; or `module:attribute`."
    )
    fork_tools: tuple[str, ...] | None = Field(
        default=None,
        min_length=1,
        description="`distinct` forks only in these calls and in faults; null is all.",
    )
    late_forks: PositiveInt = Field(
        default=1, description="Where rewards differ, `distinct` forks up to this much more often near the end."
    )
    context_weight: float = Field(default=1.0, description="Weight of the change in context size in the sensitivity.")
    entropy_weight: float = Field(default=1.0, description="Weight of the change in entropy in the sensitivity.")
    credit: Annotated[str, built_in_or_reference(*_CREDIT_BY_SEGMENT, *_CREDIT_BY_ROLLOUT)] = Field(
        default="subtree", description="The [credit rule](method.md#branches-and-credit); or `module:attribute`."
    )
    train_on_cleanup: bool = Field(default=False, description="Give loss to the inserted cleanup turns.")
    seed: NonNegativeInt = Field(default=42, description="The run's seed.")

    @model_validator(mode="after")
    def _check_budget(self) -> Self:
        rollouts = self.initial + self.extra
        if self.row_budget < rollouts:
            raise ValueError(f"row_budget ({self.row_budget}) leaves no row for some of the {rollouts} rollouts")
        if self.branching == "distinct" and self.credit in _CREDIT_BY_SEGMENT:
            raise ValueError("branching=distinct needs credit=pooled or shared_states, which count a turn's rollouts")
        if self.credit in _CREDIT_BY_ROLLOUT and self.branching not in ("distinct", "none"):
            raise ValueError(f"credit={self.credit} needs branching=distinct or none: a chosen branch is no rollout")
        return self
