# @package _global_
# The GPU recipe on vLLM's CPU build, for sh/check_vllm.sh. Each setting here is one that a CPU forces.
defaults:
  - cuda
  - _self_

trainer:
  device: cpu
  n_gpus_per_node: 1 # Counts the ranks, each with a replica of its own.

contextpilot:
  scoring:
    packed: false # As on GPUs. Left open, it would be on.

actor_rollout_ref:
  actor:
    use_torch_compile: false
    fsdp_config: &fp32
      use_torch_compile: false
      mixed_precision: {param_dtype: fp32}
      param_offload: false
      optimizer_offload: false
  ref:
    fsdp_config: *fp32
  rollout:
    dtype: float32
    enforce_eager: true
    enable_sleep_mode: false
    gpu_memory_utilization: 0.05 # Of the machine's memory, which the build wants to see free.
    enable_chunked_prefill: false # The build crashes on a seeded request that is split.
    max_num_batched_tokens: ${contextpilot.limits.context_tokens}
    checkpoint_engine:
      update_weights_bucket_megabytes: 256 # In shared memory. It must hold the largest tensor.
    engine_kwargs:
      vllm:
        worker_extension_cls: contextpilot.training.cpu.vllm_worker.CpuWorkerExtension
        kv_cache_memory_bytes: 1073741824
        block_size: 32 # Its smallest. At its default of 128, short prompts would never hit the prefix cache.
    agent:
      num_workers: 1

transfer_queue:
  backend:
    SimpleStorage:
      num_data_storage_units: 1
