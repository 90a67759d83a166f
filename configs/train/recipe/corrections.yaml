# @package _global_
# The RL stage of sh/quickstart.sh. A later statement now corrects an earlier one, which only the reward shows.
defaults:
  - quickstart
  - _self_

paths:
  run_dir: runs/corrections
  save_dir: ${paths.run_dir}
  monitor_dir: ${paths.save_dir}/monitor

contextpilot:
  training:
    optimizer_steps: 1
    saved_trees: 4

data:
  train_batch_size: 16

actor_rollout_ref:
  actor:
    optim:
      lr: 4.0e-4

trainer:
  experiment_name: corrections
  total_training_steps: 20
  test_freq: 20
  save_freq: 10
