# `contextpilot sft`: verl's SFT trainer on the segments of the scripted teacher's episodes and of solved trials.
defaults:
  - sft_trainer_engine
  - method_defaults
  - _self_
  - agent: default
  - device: cuda
  - recipe: qwen3-8b

paths:
  run_dir: runs/contextpilot_longbenchv2
  data_dir: data/synthetic
  save_dir: ${paths.run_dir}/checkpoints/${trainer.experiment_name}
  monitor_dir: ${paths.run_dir}/monitor

data:
  train_files: ${contextpilot.task_file:${paths.data_dir},train}
  train_batch_size: 64 # Segments, not tasks.
  max_token_len_per_gpu: ${contextpilot.longest_row:${contextpilot.limits},${contextpilot.rollout.train_on_cleanup}}
  num_workers: 0
  document_dir: ${trainer.default_local_dir}/documents
  custom_cls:
    path: pkg://contextpilot.training.sft.dataset
    name: RowDataset

model:
  use_fused_kernels: true
  override_config:
    attn_implementation: contextpilot_rows

engine:
  strategy: fsdp2

optim:
  lr: 1.0e-5
  lr_scheduler_type: cosine
  lr_warmup_steps_ratio: 0.05

checkpoint:
  save_contents: [model, extra]

trainer:
  project_name: contextpilot_sft
  default_local_dir: ${paths.save_dir}/sft # Apart from the RL checkpoints, which a run would resume from.
  total_epochs: 1
  max_ckpt_to_keep: 1
