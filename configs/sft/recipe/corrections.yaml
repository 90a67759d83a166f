# @package _global_
# The warm start of sh/quickstart.sh. Its documents never change a fact, so the teacher may read any hit.
defaults:
  - quickstart
  - _self_

paths:
  run_dir: runs/corrections
  save_dir: ${paths.run_dir}
  monitor_dir: ${paths.save_dir}/monitor
  data_dir: ${paths.run_dir}/warm_start_tasks

contextpilot:
  warm_start:
    any_hit: true

trainer:
  experiment_name: corrections
