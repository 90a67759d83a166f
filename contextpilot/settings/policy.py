"""The policy outside training: a server that is already there, or a model that the run serves itself."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from contextpilot.settings.section import Section
from contextpilot.settings.services import EndpointSettings, PolicyOptions

Port = Annotated[int, Field(gt=0, lt=65536)]


class PolicySettings(EndpointSettings):
    api: Literal["chat", "tokens"] = Field(
        default="chat", description="How `base_url` is asked. A model that the run serves always gets tokens."
    )
    tokenizer: str | None = Field(default=None, description="A folder or a Hub id; null is the model's own.")
    concurrency: PositiveInt = Field(default=1024, description="Requests at once.")
    timeout: PositiveFloat = Field(default=600.0, description="Seconds for one request.")
    options: PolicyOptions = Field(
        default={}, description="More fields of each request, such as `top_k`; null takes one of ours out."
    )
    limit_field: Literal["max_tokens", "max_completion_tokens"] = Field(
        default="max_tokens", description="The field of a chat request that holds the turn's token limit."
    )
    send_reasoning: bool = Field(default=True, description="Show a chat server the reasoning of its earlier turns.")
    check_prompt_size: bool = Field(
        default=True, description="A trial is unscored if a chat server reports fewer tokens than its prompt has."
    )


class ServeSettings(Section):
    model: str | None = Field(default=None, description="A folder or a Hub id, served if `policy.base_url` is null.")
    preset: str | None = Field(default=None, description="`qwen3-8b` or `qwen3-14b`: fills in what is null here.")
    engine: Literal["auto", "vllm", "embedded"] = Field(
        default="auto", description="`auto` is vLLM if there are GPUs or `python` is set."
    )
    cache_megabytes: PositiveInt | None = Field(
        default=None, description="The embedded engine's cache, in training too; null is 2048, or one window if more."
    )
    precision: Literal["fp32", "bf16", "auto"] = Field(
        default="fp32", description="Of the embedded engine, and of RL on a CPU; `auto` is bf16 where that is faster."
    )
    tensor_parallel: PositiveInt | None = Field(
        default=None, description="GPUs of one replica; null is the preset's, or else 4."
    )
    data_parallel: PositiveInt | None = Field(
        default=None, description="Replicas on all the nodes together; null is one on each node."
    )
    max_model_len: PositiveInt | None = Field(
        default=None, description="vLLM's window; null is the preset's, or else as much as the limits can use."
    )
    gpu_memory_utilization: float = Field(default=0.9, gt=0, le=1, description="vLLM's share of each GPU's memory.")
    nodes: PositiveInt = Field(default=1, description="Nodes that share one vLLM engine.")
    head_host: str | None = Field(default=None, description="The address or name of the node with rank 0.")
    node_rank: NonNegativeInt | None = Field(
        default=None, description="Null is 0 on the node that has `head_host`; the others are numbered as they join."
    )
    port: Port = Field(default=8000, description="With several nodes, vLLM's HTTP port on the head.")
    rpc_port: Port = Field(default=13345, description="With several nodes, where vLLM's engines meet on the head.")
    meeting_port: Port = Field(default=13346, description="With several nodes, where the runs meet on the head.")
    ready_timeout: PositiveFloat = Field(
        default=1800.0, description="Seconds to wait for the other nodes, and again for vLLM."
    )
    log_file: str | None = Field(default=None, description="vLLM's output; null is a new temporary file.")
    python: str | None = Field(default=None, description="The Python of another environment that has vLLM.")
    arguments: tuple[str, ...] = Field(default=(), description="More arguments of `vllm serve`.")
