# `contextpilot eval`. The other defaults, the method's sampling among them, stand in contextpilot/settings/.
defaults:
  - method_defaults
  - _self_
  - agent: default

contextpilot:
  agent:
    gating: true
  batch:
    trials: 1
