# `contextpilot eval`. The other defaults, the method's sampling among them, stand in contextpilot/settings/.
defaults:
  - method_defaults
  - _self_
  - model_under_presets
  - agent: default
  - model_over_presets

contextpilot:
  agent:
    gating: true
  batch:
    trials: 1
