# @package _global_
# SmolLM2-135M-Instruct on a CPU: a check of the whole loop on real text, too small to learn much.
defaults:
  - override /agent: small
  - override /device: cpu

paths:
  run_dir: runs/smollm2

contextpilot:
  rollout:
    initial: 3
    segments_per_rollout: 2
    row_budget: 11
  training:
    optimizer_steps: 2
    saved_trees: null

data:
  train_batch_size: 2
  val_max_samples: 12

actor_rollout_ref:
  actor:
    optim:
      lr: 1.0e-5

trainer:
  project_name: contextpilot
  experiment_name: smollm2
  logger: [wandb]
  total_training_steps: 2
