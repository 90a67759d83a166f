# @package _global_
defaults:
  - override /agent: tiny
  - override /device: cpu

paths:
  run_dir: runs/quickstart
  data_dir: ${paths.run_dir}/tasks

contextpilot:
  rollout:
    row_budget: 64
    segments_per_rollout: 4
  training:
    optimizer_steps: 4
    saved_trees: null

data:
  train_batch_size: 8

actor_rollout_ref:
  actor:
    optim:
      lr: 1.0e-4
    ppo_max_token_len_per_gpu: 4096

trainer:
  project_name: contextpilot
  experiment_name: quickstart
  logger: [wandb]
  total_training_steps: 12
  test_freq: 12
  save_freq: 6
