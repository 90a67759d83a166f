# @package _global_
# fp32 throughout. `n_gpus_per_node` counts training ranks.
trainer:
  device: cpu
  n_gpus_per_node: 1

model:
  enable_gradient_checkpointing: false

engine:
  use_torch_compile: false
  reshard_after_forward: false
  mixed_precision: {param_dtype: fp32}
