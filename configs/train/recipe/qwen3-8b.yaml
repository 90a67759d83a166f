# @package _global_
trainer:
  experiment_name: qwen3-8b
