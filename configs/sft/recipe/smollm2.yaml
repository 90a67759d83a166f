# @package _global_
defaults:
  - override /agent: small
  - override /device: cpu

paths:
  run_dir: runs/smollm2
  data_dir: ${paths.run_dir}/tasks

data:
  train_batch_size: 2

model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct

optim:
  lr: 3.0e-4

trainer:
  experiment_name: smollm2
