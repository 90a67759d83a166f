# @package _global_
trainer:
  device: cuda
  n_gpus_per_node: 8
