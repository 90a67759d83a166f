# @package _global_
# vLLM, one replica for each tensor-parallel group: eight on a node of 8 GPUs.
trainer:
  device: cuda
  n_gpus_per_node: 8

contextpilot:
  search:
    backend: elasticsearch

actor_rollout_ref:
  actor:
    fsdp_config:
      param_offload: true
      optimizer_offload: true
  rollout:
    name: vllm
    gpu_memory_utilization: 0.6
