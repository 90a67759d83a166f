# @package _global_
# The weights stay in fp32. `n_gpus_per_node` counts training ranks.
trainer:
  device: cpu
  n_gpus_per_node: 1

model:
  enable_gradient_checkpointing: false

engine:
  use_torch_compile: false
  reshard_after_forward: false
  mixed_precision: {param_dtype: auto} # bf16 on a CPU that has instructions for it, and else fp32.
