# @package _global_
# Also the savings that change the gradient a little. docs/speed.md has each one's gain and cost.
contextpilot:
  scoring:
    old_logprobs: update
    skip_silent_rows: true

actor_rollout_ref:
  actor:
    use_kl_loss: false
