# @package _global_
model:
  path: Qwen/Qwen3-14B

trainer:
  experiment_name: qwen3-14b
