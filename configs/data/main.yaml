# `contextpilot data synth`: only our own settings.
defaults:
  - method_defaults
  - _self_
  - agent: default
