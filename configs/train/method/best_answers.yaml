# @package _global_
# method=best with forks only in the answer and in faulty turns, as sh/reader.sh runs it.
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
