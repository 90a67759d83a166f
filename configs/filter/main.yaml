# `contextpilot filter` and `contextpilot score`. The other defaults stand in contextpilot/settings/.
defaults:
  - method_defaults
  - _self_
  - model_under_presets
  - agent: default
  - model_over_presets

contextpilot:
  sampling:
    temperature: 1.0
