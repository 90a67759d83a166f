# @package _global_
defaults:
  - override /agent: tiny
  - override /device: cpu

paths:
  run_dir: runs/quickstart
  data_dir: ${paths.run_dir}/tasks

contextpilot:
  sampling: # At the method's 0.7 and 0.8, this model's rollouts are mostly all alike, which teaches nothing.
    temperature: 1.0
    top_p: 1.0
    top_k: -1
  rollout:
    row_budget: 64
    segments_per_rollout: 4
  training:
    optimizer_steps: 2
    saved_trees: null

data:
  train_batch_size: 8

actor_rollout_ref:
  actor:
    optim:
      lr: 2.0e-4
    ppo_max_token_len_per_gpu: 4096

trainer:
  project_name: contextpilot
  experiment_name: quickstart
  logger: [wandb]
  total_training_steps: 24
  test_freq: 24
  save_freq: 12
