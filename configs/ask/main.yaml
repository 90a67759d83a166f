# `contextpilot ask` and the Python API: only our own settings.
defaults:
  - method_defaults
  - _self_
  - agent: default
