"""`contextpilot plan` beside a rank's peak memory under FSDP, measured with no GPU. docs/planning.md has the method.

Each measurement is saved as it ends, so the same command resumes: delete the file to measure again.
"""

import argparse
import json
import sys
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from types import MethodType
from typing import Any
from unittest import mock

import torch
from peft import LoraConfig, get_peft_model
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed._tools.fsdp2_mem_tracker import FSDPMemTracker
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.testing._internal.distributed.fake_pg import FakeStore
from transformers import AttentionInterface, AutoConfig, AutoModelForCausalLM

from contextpilot.packing import attention
from contextpilot.planning.plan import make_plan
from contextpilot.settings.loading.compose import resolved
from contextpilot.training.config import compose_train

TOLERANCE = 0.1


def _config(model_type: str, layers: int, width: int, mlp: int, heads: int, kv_heads: int, **others: Any) -> Any:
    sizes = {"num_hidden_layers": layers, "hidden_size": width, "intermediate_size": mlp, "vocab_size": 151936}
    sizes |= {"num_attention_heads": heads, "num_key_value_heads": kv_heads, "head_dim": 128}
    return {"model_type": model_type, "tie_word_embeddings": False} | sizes | others


MODELS = {
    "Qwen3-8B": _config("qwen3", 36, 4096, 12288, 32, 8),
    "Qwen3-14B": _config("qwen3", 40, 5120, 17408, 40, 8),
    "Qwen3-0.6B": _config("qwen3", 28, 1024, 3072, 16, 8, tie_word_embeddings=True),
    "Qwen2.5-7B": _config("qwen2", 28, 3584, 18944, 28, 4, vocab_size=152064),
    "Llama-3.2-1B": _config("llama", 16, 2048, 8192, 32, 8, vocab_size=128256, head_dim=64, tie_word_embeddings=True),
    "two-layer": _config("qwen3", 2, 1024, 3072, 8, 2, vocab_size=4096),  # For the tests.
}


@dataclass(frozen=True)
class Case:
    model: str
    ranks: int
    lora_rank: int = 0
    tokens: int = 28048
    checkpointing: bool = True

    def __str__(self) -> str:
        lora = f", LoRA {self.lora_rank}" if self.lora_rank else ""
        checkpointing = "" if self.checkpointing else ", no checkpointing"
        return f"{self.model} on {self.ranks}, {self.tokens} tokens{lora}{checkpointing}"


CASES = (
    Case("Qwen3-8B", 8),
    Case("Qwen3-8B", 1, lora_rank=32),
    Case("Qwen3-14B", 4),
    Case("Llama-3.2-1B", 2, tokens=8192),
    Case("Qwen3-14B", 2, lora_rank=32),
    Case("Qwen3-8B", 4),
    Case("Qwen3-0.6B", 4, tokens=8192, checkpointing=False),
    Case("Qwen3-14B", 8),
    Case("Qwen3-8B", 2, lora_rank=32),
    Case("Qwen3-14B", 8, lora_rank=32),
    Case("Qwen2.5-7B", 16, tokens=16384),
)


def measured_gib(case: Case) -> float:
    """The peak over an optimizer step and a later micro-batch, which adds to the gradients of earlier ones."""
    from verl.models.transformers.dense_common import forward_with_torch_backend

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=case.ranks)
    try:
        mesh = init_device_mesh("cpu", (case.ranks,))
        with FakeTensorMode(allow_non_fake_inputs=True), mock.patch.dict(attention.ROW_MULTIPLE, cpu=512):
            model = _sharded_model(case, mesh, forward_with_torch_backend)
            optimizer = torch.optim.AdamW(_shards_with_gradients(model), foreach=True)  # The default on GPUs.
            tokens = torch.zeros(1, case.tokens, dtype=torch.long)
            with FSDPMemTracker(model, optimizer) as tracker:
                optimizer.step()
                with torch.autocast("cpu", torch.bfloat16):
                    output = model(input_ids=tokens, shift_labels=tokens, temperature=0.7, return_dict=True)
                output.log_probs.sum().backward()
        return tracker.get_tracker_snapshot("peak")[torch.device("cpu")]["Total"] / 2**30
    finally:
        torch.distributed.destroy_process_group()


def _sharded_model(case: Case, mesh: Any, fused_forward: Any) -> Any:
    """The model as verl's engine builds it for our recipes: the output layer stays in FSDP's root group."""
    AttentionInterface.register("one_row", _attend_one_row)
    config = AutoConfig.for_model(**MODELS[case.model], use_cache=False)
    with torch.device("meta"):  # Spares the initializers.
        model = AutoModelForCausalLM.from_config(config, attn_implementation="one_row", dtype=torch.float32)
        model.forward = MethodType(fused_forward, model)
        if case.checkpointing:
            model.gradient_checkpointing_enable({"use_reentrant": False})
        if case.lora_rank:
            model.enable_input_require_grads()
            model = get_peft_model(
                model, LoraConfig(task_type="CAUSAL_LM", r=case.lora_rank, target_modules="all-linear")
            )
    for module in model.modules():
        for name, weight in module.named_parameters(recurse=False):
            setattr(module, name, torch.nn.Parameter(torch.empty(weight.shape), weight.requires_grad))
        for name, buffer in module.named_buffers(recurse=False):
            setattr(module, name, torch.empty(buffer.shape))
    embeddings = [model.get_input_embeddings()]
    if config.tie_word_embeddings:
        model.get_output_embeddings().weight = embeddings.pop().weight
    precision = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    for module in (*embeddings, *model.get_decoder().layers, model):
        fully_shard(module, mesh=mesh, mp_policy=precision, reshard_after_forward=True)
    return model.train()


def _shards_with_gradients(model: Any) -> list[torch.Tensor]:
    """The trained shards as plain tensors: the tracker would count the full-size ones of DTensor's shape inference."""
    shards = []
    for weight in model.parameters():
        if weight.requires_grad:
            weight.grad = torch.zeros_like(weight)
            shards.append(weight.detach().to_local())
            shards[-1].grad = weight.grad.to_local()
    return shards


def _attend_one_row(module: Any, query: Any, key: Any, value: Any, _mask: Any, scaling: float, **_: Any) -> Any:
    """Our row attention, less its search for the rows' starts: fake tensors have no values."""
    return torch.cat([attention.attend_row(module, (query, key, value), 0.0, scaling)], dim=1), None


def planned_gib(case: Case) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(MODELS[case.model]))
        overrides = [
            f"trainer.n_gpus_per_node={case.ranks}",
            f"actor_rollout_ref.model.path={folder}",
            f"actor_rollout_ref.model.lora_rank={case.lora_rank}",
            f"actor_rollout_ref.model.enable_gradient_checkpointing={case.checkpointing}",
            f"actor_rollout_ref.actor.ppo_max_token_len_per_gpu={case.tokens}",
            f"contextpilot.limits.context_tokens={case.tokens}",
            f"contextpilot.limits.stop_tokens={case.tokens}",
            f"contextpilot.limits.cleanup_tokens={case.tokens}",
        ]
        return make_plan(resolved(compose_train(overrides)), gpu_gib=80).peak_gib


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=Path("runs/fsdp_memory.json"), help="the saved measurements")
    results = parser.parse_args().results
    results.parent.mkdir(parents=True, exist_ok=True)
    measured = json.loads(results.read_text()) if results.exists() else {}
    warnings.filterwarnings("ignore", "FSDP2-wrapped module")  # Of in-place changes to an output, which we do not make.
    misses = 0
    for case in CASES:
        if str(case) not in measured:
            measured[str(case)] = round(measured_gib(case), 2)
            results.write_text(json.dumps(measured, indent=2) + "\n")
        found, planned = measured[str(case)], planned_gib(case)
        error = planned / found - 1
        misses += abs(error) > TOLERANCE
        print(f"{case!s:52} measured {found:5.1f} GiB, planned {planned:5.1f}, {error:+.1%}", flush=True)
    return bool(misses)


if __name__ == "__main__":
    sys.exit(main())
