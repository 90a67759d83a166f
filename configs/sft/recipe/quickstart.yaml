# @package _global_
defaults:
  - override /agent: tiny
  - override /device: cpu

paths:
  run_dir: runs/quickstart
  data_dir: ${paths.run_dir}/tasks

contextpilot:
  warm_start:
    from_scratch: true
    episode_batches: false

data:
  train_batch_size: 8
  max_token_len_per_gpu: 8192

model:
  path: null

engine:
  mixed_precision: {param_dtype: fp32}

optim:
  lr: 3.0e-3
  betas: [0.9, 0.95]
  override_optimizer_config: {foreach: true}

trainer:
  experiment_name: quickstart
  logger: [wandb]
