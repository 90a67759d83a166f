# @package _global_
model:
  path: Qwen/Qwen3-8B

trainer:
  experiment_name: qwen3-8b
