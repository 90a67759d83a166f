# @package _global_
# Rollouts that share their turns, more of them where they pay, and credit for each turn. See docs/method.md.
contextpilot:
  sampling: # On vLLM, a fork is exact only with no truncation.
    top_p: 1.0
    top_k: -1
  rollout:
    branching: distinct
    credit: shared_states
    extra: 8
    row_budget: 256 # As many rows for each of 16 rollouts as the paper has for each of 8.
    late_forks: 8
  training:
    skip_by_history: true

actor_rollout_ref:
  actor:
    loss_agg_mode: token-mean
