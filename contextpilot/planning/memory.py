"""Memory in bytes, counted from the tensors that verl's FSDP engine and vLLM allocate.

A rank's peak is the largest of a few moments in a step. benchmarks/fsdp_memory.py holds it against a traced run.
"""

from contextpilot.planning.run import PlannedRun, bytes_of

GIB = 2**30
_FP32, _BF16 = 4, 2
_LOGIT_SLICE = 512  # The tokens that have logits at one time in verl's fused output layer.
_VLLM_WORKSPACE = 3 * GIB  # Activations and CUDA graphs: a guess.


def peak_bytes(run: PlannedRun) -> float:
    """The most that one rank's tensors take, with full micro-batches."""
    return max(update_bytes(run, run.update_tokens), _forward_bytes(run, run.forward_tokens))


def update_bytes(run: PlannedRun, tokens: int) -> float:
    """The peak of the update. verl offloads only between passes, so all of the rank's shards are on the GPU."""
    backward = max(_output_layer_backward(run, tokens), _layer_backward(run, tokens), _embedding_backward(run))
    if run.defer_gradient_sync:
        backward += run.trained_parameters * _FP32
    if not run.reshard:
        backward += run.shape.num_hidden_layers * _gathered_layer(run)
    if run.offload_policy:
        return backward
    weights, gradients = _shards(run)
    optimizer_step = gradients  # AdamW takes the root of all its second moments at once.
    return weights + 3 * gradients + max(backward, optimizer_step)


def is_traced(run: PlannedRun) -> bool:
    """Whether the run takes the path that the benchmark traces. Off it, the peak is only an estimate."""
    departures = (
        *(run.packed, not run.fused_logits, not run.remove_padding, run.activation_offload, run.liger, run.tiled_mlp),
        *(run.offload_policy, not run.reshard, run.defer_gradient_sync, run.sequence_parallel > 1),
        *(run.optimizer != "AdamW", run.optimizer_options, bytes_of(run.compute_precision) != _BF16),
    )
    return not any(departures)


def _shards(run: PlannedRun) -> tuple[float, float]:
    """A rank's share of the weights, and of the gradients. Each of Adam's two moments is as large as the latter."""
    size = bytes_of(run.stored_precision) / run.shards
    return run.parameters * size, run.trained_parameters * size


def _gathered_layer(run: PlannedRun) -> float:
    adapters = run.adapter_parameters / run.shape.num_hidden_layers
    return (run.shape.layer_parameters + adapters) * bytes_of(run.compute_precision)


def _gathered_output_layer(run: PlannedRun) -> int:
    return run.shape.embedding_parameters * bytes_of(run.compute_precision)


def _saved_by_layer(run: PlannedRun) -> int:
    """What autograd keeps of one layer, for each token."""
    shape, size = run.shape, bytes_of(run.compute_precision)
    normalized = 2 * shape.hidden_size + (shape.query_size + shape.key_size if shape.model_type == "qwen3" else 0)
    # A norm keeps its input in fp32, and also its unscaled output if its weight is trained.
    norms = normalized * (_FP32 if run.lora_rank else _FP32 + size)
    projection_inputs = 2 * shape.hidden_size + shape.query_size + shape.intermediate_size
    attention = 2 * shape.query_size + 2 * shape.key_size  # Query, output, key and value.
    mlp = 3 * shape.intermediate_size  # Gate, its activation, and up.
    return norms + (projection_inputs + attention + mlp) * size


def _saved_by_forward(run: PlannedRun, tokens: int) -> int:
    """What the layers hold when the forward pass ends: with checkpointing, only their inputs."""
    layer_input = run.shape.hidden_size * bytes_of(run.compute_precision)
    per_layer = layer_input if run.gradient_checkpointing else _saved_by_layer(run)
    return run.shape.num_hidden_layers * tokens * per_layer


def _logits(run: PlannedRun, tokens: int) -> int:
    size = bytes_of(run.compute_precision)
    if run.fused_logits or run.packed:  # Logits, probabilities and one-hot targets in fp32, and the gradient.
        return min(tokens, _LOGIT_SLICE) * run.shape.vocab_size * (3 * _FP32 + size)
    return tokens * run.shape.vocab_size * 3 * size


def _output_layer_backward(run: PlannedRun, tokens: int) -> float:
    # The last norm's tensors, the hidden states and their gradient.
    hidden = tokens * run.shape.hidden_size * (_FP32 + 3 * bytes_of(run.compute_precision))
    # The weight, its gradient from this slice and the one before, and their sum if it is trained.
    weights = (3 if run.lora_rank else 4) * _gathered_output_layer(run)
    return _saved_by_forward(run, tokens) + hidden + weights + _logits(run, tokens) + _gathered_layer(run)


def _layer_backward(run: PlannedRun, tokens: int) -> float:
    """In the MLP of the last layers, while nearly all that the forward pass saved is still held."""
    shape = run.shape
    recomputed = _saved_by_layer(run) if run.gradient_checkpointing else 0
    incoming = (2 * shape.intermediate_size + shape.hidden_size) * bytes_of(run.compute_precision)
    # This layer and the prefetched one; the output layer stays gathered until the pass ends.
    weights = 2 * _gathered_layer(run) + _gathered_output_layer(run)
    # The output layer's gradient waits for the end too, and the previous layer's is being reduced in fp32.
    gradients = 0 if run.lora_rank else _gathered_output_layer(run) + shape.layer_parameters * _FP32
    return _saved_by_forward(run, tokens) + tokens * (recomputed + incoming) + weights + gradients


def _embedding_backward(run: PlannedRun) -> float:
    """The end of the pass: the output layer, both ends' gradients, and the buffers that reduce one in fp32."""
    if run.lora_rank:
        return 2 * _gathered_output_layer(run)
    return 3 * _gathered_output_layer(run) + run.shape.embedding_parameters * _FP32 * (1 + 1 / run.shards)


def _forward_bytes(run: PlannedRun, tokens: int) -> float:
    """The peak of a pass for log-probs, which holds one layer's activations at a time."""
    shape = run.shape
    weights, gradients = (0, 0) if run.offload_policy else _shards(run)
    moments = 0 if run.optimizer_offload else 2 * gradients
    mlp = tokens * (3 * shape.intermediate_size + 4 * shape.hidden_size) * bytes_of(run.compute_precision)
    gathered = 2 * _gathered_layer(run) + _gathered_output_layer(run)
    return weights + moments + gathered + max(mlp, _logits(run, tokens))


def sync_bytes(run: PlannedRun) -> float:
    """The weights on a GPU during a sync: vLLM's, and under LoRA also the rank's whole shard, which verl loads."""
    return _vllm_weights(run) + (_shards(run)[0] if run.lora_rank and not run.offload_policy else 0)


def resident_bytes(run: PlannedRun) -> float:
    """What a rank keeps on its GPU while vLLM generates."""
    if run.offload_policy:
        return 0
    weights, gradients = _shards(run)
    return (0 if run.param_offload else weights) + (0 if run.optimizer_offload else 2 * gradients)


def host_bytes(run: PlannedRun) -> float:
    """The tensors that one node holds in host memory. Its processes and documents come on top."""
    weights, gradients = _shards(run)
    offloaded = weights + 2 * gradients - resident_bytes(run) + (gradients if run.offload_policy else 0)
    if run.lora_rank:  # The base is its own reference, and a sleeping vLLM moves its copy to the host.
        offloaded += _vllm_weights(run) if run.vllm_sleeps else 0
    elif run.kl_loss:
        offloaded += run.parameters * bytes_of(run.ref_precision) / run.shards
    loading = run.shape.parameters * bytes_of(run.stored_precision)  # The first rank reads the whole model.
    return max(offloaded * run.gpus_per_node, loading)


def checkpoint_bytes(run: PlannedRun) -> int:
    size = bytes_of(run.stored_precision)
    parts = {
        "model": (run.trained_parameters if run.save_lora_only else run.parameters) * size,
        "optimizer": 2 * run.trained_parameters * size,
        "hf_model": run.parameters * size,
    }
    return sum(parts[name] for name in parts if name in run.saved)


def _vllm_weights(run: PlannedRun) -> float:
    return run.parameters * _BF16 / run.tensor_parallel


def kv_cache(run: PlannedRun, gpu_bytes: float) -> tuple[float, int]:
    """The KV cache's bytes on one GPU, and the tokens that a replica can hold in it."""
    shape = run.shape
    size = max(0, run.gpu_memory_utilization * gpu_bytes - _vllm_weights(run) - _VLLM_WORKSPACE)
    heads = max(1, shape.kv_heads // run.tensor_parallel)  # vLLM copies heads that are too few to share out.
    return size, int(size / (2 * shape.num_hidden_layers * heads * shape.head_size * _BF16))
