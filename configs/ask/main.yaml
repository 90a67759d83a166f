# `contextpilot ask` and the Python API: only our own settings.
defaults:
  - method_defaults
  - _self_
  - model_under_presets
  - agent: default
  - model_over_presets
