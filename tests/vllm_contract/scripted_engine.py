"""vLLM's real `AsyncLLM`, output processor, sampler and stop rule, around a table of logits in place of a model."""

import asyncio
import inspect
from types import SimpleNamespace
from unittest import mock

import torch
from vllm.v1.core.sched.utils import check_stop
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs, EngineCoreRequest, FinishReason
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.core_client import AsyncMPClient
from vllm.v1.engine.input_processor import InputProcessor
from vllm.v1.engine.output_processor import OutputProcessor
from vllm.v1.request import Request
from vllm.v1.sample.logits_processor import LogitsProcessors
from vllm.v1.sample.metadata import SamplingMetadata
from vllm.v1.sample.sampler import Sampler

VOCABULARY = 48
# As in Qwen, the model has more logits than the tokenizer has tokens. verl masks the rest.
MODEL_VOCABULARY = 64
NEXT_LOGITS = torch.randn(VOCABULARY, MODEL_VOCABULARY, generator=torch.Generator().manual_seed(0))
"""Row t holds the logits of the token that follows t."""
NEXT_LOGITS[:, VOCABULARY:] = -torch.inf


def sample(logits, temperatures, top_ks, top_ps, *, logprobs, mode="processed_logprobs", generators=None):
    """One step of vLLM's sampler."""
    rows, vocabulary = logits.shape
    metadata = SamplingMetadata(
        temperature=temperatures,
        all_greedy=bool((temperatures == 0).all()),
        all_random=bool((temperatures > 0).all()),
        top_p=top_ps,
        top_k=torch.where((top_ks > 0) & (top_ks < vocabulary), top_ks, vocabulary),
        generators=generators or {},
        max_num_logprobs=logprobs,
        no_penalties=True,
        prompt_token_ids=None,
        frequency_penalties=torch.zeros(rows),
        presence_penalties=torch.zeros(rows),
        repetition_penalties=torch.ones(rows),
        output_token_ids=[],
        allowed_token_ids_mask=None,
        bad_words_token_ids={},
        logitsprocs=LogitsProcessors(),
    )
    return Sampler(mode)(logits.clone(), metadata)


class ScriptedCore:
    """In place of the engine's GPU process: each step gives every running request one more token."""

    def __init__(self, logprobs_mode):
        self.logprobs_mode = logprobs_mode
        self.running = {}
        self.received = []
        self.failure = None
        self.steps_left = float("inf")
        self.client = mock.create_autospec(AsyncMPClient, instance=True)
        self.client.resources = SimpleNamespace(engine_dead=False)
        self.client.dp_engines_running.side_effect = lambda: bool(self.running)
        self.client.add_request_async.side_effect = self._add
        self.client.abort_requests_async.side_effect = self._abort
        self.client.pause_scheduler_async.side_effect = self._pause
        self.client.get_output_async = self._step
        self._aborted = []

    async def stall_after(self, steps):
        self.steps_left = steps
        async with asyncio.timeout(30):
            while self.steps_left or not self.running:
                await asyncio.sleep(0)

    def _add(self, request):
        self.received.append(request.sampling_params)
        generator = torch.Generator().manual_seed(request.sampling_params.seed)
        self.running[request.request_id] = Request.from_engine_core_request(request, None), generator

    def _abort(self, request_ids):
        for request_id in request_ids:
            self.running.pop(request_id, None)

    def _pause(self, mode, clear_cache):
        self._aborted = [EngineCoreOutput(each, [], finish_reason=FinishReason.ABORT) for each in self.running]
        self.running.clear()

    async def _step(self):
        while True:
            await asyncio.sleep(0)
            if self.failure:
                raise self.failure
            if self._aborted:
                aborted, self._aborted = self._aborted, []
                return EngineCoreOutputs(outputs=aborted)
            if self.running and self.steps_left:
                self.steps_left -= 1
                return EngineCoreOutputs(outputs=[self._advance(*each) for each in list(self.running.values())])

    def _advance(self, request, generator):
        params = request.sampling_params
        sampled = sample(
            NEXT_LOGITS[request.all_token_ids[-1]][None],
            torch.tensor([float(params.temperature)]),
            torch.tensor([params.top_k]),
            torch.tensor([float(params.top_p)]),
            logprobs=params.logprobs,
            mode=self.logprobs_mode,
            generators={0: generator},
        )
        token_ids = sampled.sampled_token_ids[0].tolist()
        request.append_output_token_ids(token_ids)
        if check_stop(request, max_model_len=256):
            del self.running[request.request_id]
        return EngineCoreOutput(
            request.request_id,
            token_ids,
            new_logprobs=None if params.logprobs is None else sampled.logprobs_tensors.tolists(),
            finish_reason=request.get_finished_reason(),
            stop_reason=request.stop_reason,
        )


class ScriptedEngine(AsyncLLM):
    def __init__(self, tokenizer, logprobs_mode):
        self.core = ScriptedCore(logprobs_mode)
        self.engine_core = self.core.client
        self.output_processor = OutputProcessor(tokenizer, log_stats=False)
        self.input_processor = SimpleNamespace(
            process_inputs=_process_inputs, assign_request_id=InputProcessor.assign_request_id
        )
        self.vllm_config = SimpleNamespace(cache_config=SimpleNamespace(kv_sharing_fast_prefill=False))
        self.model_config = SimpleNamespace(is_encoder_decoder=False)
        self.renderer = mock.Mock(clear_mm_cache_async=mock.AsyncMock())
        self.output_handler = self.logger_manager = None
        self.log_requests = self.log_stats = False


def _process_inputs(request_id, prompt, params, **options):
    return EngineCoreRequest(
        request_id=request_id,
        prompt_token_ids=prompt["prompt_token_ids"],
        mm_features=None,
        sampling_params=params.clone(),
        pooling_params=None,
        arrival_time=0.0,
        lora_request=options["lora_request"],
        cache_salt=None,
        data_parallel_rank=None,
        priority=options["priority"],
    )


class LocalHandle:
    """In place of a Ray actor handle: `handle.method.remote(...)` runs the method as a task of this event loop."""

    def __init__(self, instance):
        self._instance = instance

    def __getattr__(self, name):
        async def call(*args, **kwargs):
            result = getattr(self._instance, name)(*args, **kwargs)
            return await result if inspect.isawaitable(result) else result

        return SimpleNamespace(remote=lambda *args, **kwargs: asyncio.create_task(call(*args, **kwargs)))
