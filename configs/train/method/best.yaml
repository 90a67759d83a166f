# @package _global_
# GRPO's gradient from fewer generated tokens, and more rollouts where they pay. docs/method.md describes it.
contextpilot:
  sampling: # On vLLM, a fork is exact only with no truncation.
    top_p: 1.0
    top_k: -1
  rollout:
    branching: distinct
    credit: pooled
    late_forks: 8
  training:
    skip_by_history: true

actor_rollout_ref:
  actor:
    loss_agg_mode: token-mean
