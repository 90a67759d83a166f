# `contextpilot filter` and `contextpilot score`. The other defaults stand in contextpilot/settings/.
defaults:
  - method_defaults
  - _self_
  - agent: default

contextpilot:
  sampling:
    temperature: 1.0
