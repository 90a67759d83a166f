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
    temperature: 0.7 # At 1, rollouts stray into long episodes of faulty calls.
    top_p: 1.0
    top_k: -1
  rollout:
    initial: 8
    segments_per_rollout: 3
    row_budget: 24
  serve:
    cache_megabytes: 1024
    precision: auto
  training:
    optimizer_steps: 1

data:
  train_batch_size: 20

actor_rollout_ref:
  model:
    enable_gradient_checkpointing: true # Without it, a pack's activations take 2 MB a token.
  actor:
    use_kl_loss: false # A reference model would cost a fifth of each step.
    optim:
      lr: 2.0e-5
    ppo_max_token_len_per_gpu: 6144

trainer:
  project_name: contextpilot
  experiment_name: reader
  logger: [wandb]
  total_training_steps: 14
  save_freq: 7
  test_freq: -1 # The script evaluates both models afterwards.
  val_before_train: false
