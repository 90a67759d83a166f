# `contextpilot train`: verl's PPO trainer with our plugin. The method's defaults stand in contextpilot/settings/.
defaults:
  - ppo_trainer
  - method_defaults
  - _self_
  - model_under_presets # The settings that MODEL_PATH carries go in one of two places: see `compose`.
  - agent: default
  - device: cuda
  - recipe: qwen3-8b
  - speed: exact
  - method: paper # After speed, so that a method keeps a KL term that it needs.
  - model_over_presets

paths:
  run_dir: runs/contextpilot_longbenchv2
  data_dir: data/rl_data/longbench_v2_transformed_rl/data
  save_dir: ${paths.run_dir}/checkpoints/${trainer.experiment_name}
  monitor_dir: ${paths.run_dir}/monitor

data:
  train_files: ${contextpilot.task_file:${paths.data_dir},train}
  val_files: ${contextpilot.task_file:${paths.data_dir},val}
  train_batch_size: 16
  max_prompt_length: ${contextpilot.limits.stop_tokens}
  max_response_length: ${contextpilot.limits.segment_tokens}
  seed: ${contextpilot.rollout.seed}
  dataloader_num_workers: 0
  document_dir: ${trainer.default_local_dir}/documents
  columns: ${contextpilot.columns}
  custom_cls:
    path: pkg://contextpilot.training.dataset
    name: TaskDataset

algorithm:
  adv_estimator: grpo

critic:
  enable: false

reward:
  num_workers: 0 # Episodes are graded in the agent workers, as they end.

actor_rollout_ref:
  model:
    path: ${paths.save_dir}/sft/final # Where `contextpilot sft` leaves the same recipe's warm start.
    enable_gradient_checkpointing: true
    use_fused_kernels: true # Logits in slices: a whole row's take 8 GiB a copy.
    override_config:
      attn_implementation: contextpilot_rows
  actor:
    strategy: fsdp2
    optim:
      lr: 1.0e-6
    use_kl_loss: true
    kl_loss_coef: 0.001
    kl_loss_type: low_var_kl
    entropy_coeff: 0
    loss_agg_mode: seq-mean-token-mean
    use_dynamic_bsz: true
    ppo_max_token_len_per_gpu: ${contextpilot.longest_row:${contextpilot.limits},${contextpilot.rollout.train_on_cleanup}}
    ppo_mini_batch_size: 1 # Unused: contextpilot.training.optimizer_steps divides the batch.
    checkpoint:
      save_contents: [model, extra]
  rollout:
    "n": ${contextpilot.rollout.initial}
    seed: ${contextpilot.rollout.seed}
    temperature: ${contextpilot.sampling.temperature}
    top_p: ${contextpilot.sampling.top_p}
    top_k: ${contextpilot.sampling.top_k}
    max_model_len: ${contextpilot.limits.context_tokens}
    tensor_model_parallel_size: 1
    multi_turn:
      max_assistant_turns: ${contextpilot.limits.turns}
    val_kwargs:
      do_sample: true
      temperature: ${contextpilot.sampling.temperature}
      top_p: ${contextpilot.sampling.top_p}
      top_k: ${contextpilot.sampling.top_k}
    agent:
      agent_loop_manager_class: contextpilot.training.manager.AgentManager

transfer_queue:
  backend:
    SimpleStorage:
      required_node_resource: CPU # Its units would also be pinned to a head that offers none.

trainer:
  project_name: contextpilot_longbenchv2
  default_local_dir: ${paths.save_dir}
  validation_data_dir: ${paths.monitor_dir}/validation_data
  total_training_steps: 128
  total_epochs: 5
  save_freq: 8
  test_freq: 8
  val_before_train: true
  max_actor_ckpt_to_keep: 1
