# @package _global_
# The GRPO stage of sh/reader.sh, on a CPU. The script adds method=best_answers and speed=fast.
defaults:
  - override /agent: reader
  - override /device: cpu

paths:
  run_dir: runs/reader
  save_dir: ${paths.run_dir}
  data_dir: ${paths.save_dir}/tasks

contextpilot:
  sampling:
    temperature: 0.6 # At 1, rollouts stray into long episodes of faulty calls.
    top_p: 1.0
    top_k: -1
  rollout:
    segments_per_rollout: 3
    row_budget: 24
  scoring:
    pack_tokens: 1536 # Twice as many are slower on a CPU, and take more memory.
  serve:
    precision: auto
  training:
    optimizer_steps: 2

data:
  train_batch_size: 48

actor_rollout_ref:
  model:
    enable_gradient_checkpointing: true # The same gradients in 2 GiB less, for a twentieth more time.
  actor:
    optim:
      lr: 7.0e-5
      lr_scheduler_type: cosine
      min_lr_ratio: 0.1
      lr_warmup_steps: 3
      zero_indexed_step: false # Else the first step's rate is 0.
      override_optimizer_config: {fused: true}

trainer:
  project_name: contextpilot
  experiment_name: reader
  logger: [wandb]
  total_training_steps: 30
  save_freq: 5
  test_freq: -1 # The script evaluates both models afterwards.
  val_before_train: false
