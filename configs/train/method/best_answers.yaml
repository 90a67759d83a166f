# @package _global_
# method=best as sh/reader.sh runs it: forks only in the answer and in faulty turns, and a KL term on the shared turns.
defaults:
  - best
  - _self_

contextpilot:
  rollout:
    # Another answer costs a few tokens. Another search costs a whole episode, and mostly finds the same chunk.
    fork_tools: [finish]
    # Rollouts then cost so little that all can be initial ones, and many: the right answer is often a rare one.
    initial: 24
    extra: 0
    late_forks: 1
    row_budget: 24
  training:
    # Searches get no credit, and would shrink as the answers are trained. So they are held where they started.
    kl_tokens: uncredited

actor_rollout_ref:
  actor:
    use_kl_loss: true
    kl_loss_coef: 1.0 # It works against no reward, so it can be strong. Lower it for kl_tokens=all.
    kl_loss_type: k2
