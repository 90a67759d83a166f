# @package _global_
# The embedded engine. The trained weights stay in fp32. `n_gpus_per_node` counts training ranks.
trainer:
  device: cpu
  n_gpus_per_node: 1

actor_rollout_ref:
  model:
    enable_gradient_checkpointing: false
    lora:
      merge: true # The embedded engine holds no adapters.
  actor:
    use_torch_compile: false
    fsdp_config: &on_cpu
      use_torch_compile: false
      reshard_after_forward: false
      mixed_precision:
        param_dtype: ${contextpilot.serve.precision}
  ref:
    fsdp_config: *on_cpu
  rollout:
    name: embedded
    dtype: float32 # For vLLM on a CPU. The embedded engine follows its own `precision`, below.
    data_parallel_size: ${contextpilot.product:${trainer.nnodes},${trainer.n_gpus_per_node}} # One server for all ranks.
    max_num_seqs: 256
    engine_kwargs:
      embedded:
        cache_megabytes: ${contextpilot.serve.cache_megabytes}
        precision: ${contextpilot.serve.precision}
    agent:
      num_workers: 1

transfer_queue:
  backend:
    SimpleStorage:
      num_data_storage_units: 1
