# @package _global_
# method=best with forks only in the answer, as sh/reader.sh runs it.
defaults:
  - best
  - _self_

contextpilot:
  rollout:
    # Another answer costs a few tokens. Another search costs a whole episode, and mostly finds the same chunk.
    fork_tools: [finish]
    late_forks: 1 # In the last turn alone, they would only multiply the answers.
    row_budget: 24
