"""Random trees of concurrent greedy turns, held against transformers' `generate`, one request at a time."""

import asyncio
import random
import statistics

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from contextpilot.engine.embedded import EmbeddedEngine
from contextpilot.engine.llama_runner import LlamaRunner
from contextpilot.engine.model_runner import TransformersRunner
from contextpilot.engine.sequence import Job
from contextpilot.settings import Sampling

VOCABULARY = 50
STOP = 3
GREEDY = Sampling(temperature=0)
SHAPE = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED = {"num_key_value_heads": 2, "head_dim": 8}
YARN = {"rope_type": "yarn", "factor": 4.0, "rope_theta": 1e4, "original_max_position_embeddings": 32}
MODELS = {
    "qwen3": ("qwen3", LlamaRunner, GROUPED | {"head_dim": 16, "tie_word_embeddings": True}),
    "llama": ("llama", LlamaRunner, GROUPED),
    "llama with biases": ("llama", LlamaRunner, {"attention_bias": True, "mlp_bias": True}),
    "qwen2 with yarn": ("qwen2", LlamaRunner, GROUPED | {"rope_parameters": YARN, "max_position_embeddings": 128}),
    "qwen3 with a window": (
        "qwen3",
        TransformersRunner,
        GROUPED | {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1},
    ),
    "gemma2": ("gemma2", TransformersRunner, GROUPED | {"sliding_window": 7, "final_logit_softcapping": 5.0}),
    "gpt2": ("gpt2", TransformersRunner, {}),
}


def make_model(name, seed):
    kind, _, options = MODELS[name]
    ids = {"vocab_size": VOCABULARY, "bos_token_id": None, "eos_token_id": STOP, "pad_token_id": None}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **SHAPE, **ids, **options)).eval()
        # Norms and biases start as ones and zeros, which would hide a mistake with them.
        for parameter in model.parameters():
            parameter.data += 0.3 * torch.randn_like(parameter)
    return model


async def play(engine, rng, prompt, turns):
    """The jobs and completions of an episode that appends, edits and branches."""
    job = Job(prompt, GREEDY, rng.randint(1, 7), (STOP,), 0)
    completion = await engine.generate(job)
    whole, followers = [*prompt, *completion.token_ids], []
    for _ in range(rng.choice([1, 1, 2]) if turns > 1 else 0):
        cut = rng.randint(1, len(whole))
        kept = rng.choice([whole, whole, whole[:cut], whole[:cut] + whole[cut + 3 :]])
        result = rng.choices(range(VOCABULARY), k=rng.choice([0, 1, 9]))
        followers.append(play(engine, random.Random(rng.random()), kept + result, turns - 1))
    return [(job, completion), *(pair for pairs in await asyncio.gather(*followers) for pair in pairs)]


def assert_equals_generate(model, job, completion):
    prompt = torch.tensor([job.prompt])
    output = model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=job.max_tokens,
        do_sample=False,
        pad_token_id=STOP,
        output_logits=True,
        return_dict_in_generate=True,
    )
    assert completion.token_ids == output.sequences[0, len(job.prompt) :].tolist()
    assert completion.logprobs == pytest.approx(torch.cat(output.logits).log_softmax(-1).amax(-1).tolist(), abs=2e-4)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(1, 4))])
@pytest.mark.parametrize("cramped", [False, True], ids=["roomy", "cramped"])
@pytest.mark.parametrize("name", MODELS)
async def test_greedy_turns_equal_generate_before_and_after_new_weights(name, cramped, seed, tmp_path, monkeypatch):
    monkeypatch.setattr("contextpilot.engine.scheduler._MAX_NUM_BATCHED_TOKENS", 11 if cramped else 1024)
    make_model(name, seed).save_pretrained(tmp_path)
    engine = EmbeddedEngine(tmp_path, VOCABULARY, max_num_seqs=6, cache_megabytes=0.06 if cramped else 8)
    assert type(engine._scheduler.runner) is MODELS[name][1]
    rng = random.Random(f"{name} {cramped} {seed}")
    system = rng.choices(range(VOCABULARY), k=8)
    prompts = [system + rng.choices(range(VOCABULARY), k=length) for length in (12, 0, 1, 9, 14)]
    for model_seed in (seed, seed + 100):
        model = make_model(name, model_seed)
        if model_seed != seed:
            await engine.load_weights(model.state_dict())
        episodes = [play(engine, random.Random(rng.random()), prompt, 3) for prompt in [*prompts, prompts[0]]]
        played = [pair for pairs in await asyncio.gather(*episodes) for pair in pairs]
        for job, completion in played:
            assert_equals_generate(model, job, completion)
        computed = [(*job.prompt, *completion.token_ids[:-1]) for job, completion in played]
        distinct = {sequence[: place + 1] for sequence in computed for place in range(len(sequence))}
        assert (len(engine._scheduler.prefix_cache) < len(distinct)) == cramped


@pytest.mark.parametrize("name", MODELS)
async def test_bf16_rounds_the_logprobs_of_new_weights_and_no_more(name, tmp_path):
    make_model(name, 0).save_pretrained(tmp_path)
    engine, model = EmbeddedEngine(tmp_path, VOCABULARY, precision="bf16"), make_model(name, 1)
    await engine.load_weights(model.state_dict())
    rng = random.Random(name)
    episodes = [play(engine, rng, rng.choices(range(VOCABULARY), k=length), 3) for length in (1, 16, 21)]
    gaps = []
    for job, completion in (pair for pairs in await asyncio.gather(*episodes) for pair in pairs):
        sampled = completion.token_ids
        logprobs = model(torch.tensor([[*job.prompt, *sampled[:-1]]])).logits[0, -len(sampled) :].log_softmax(-1)
        gaps += (logprobs[range(len(sampled)), sampled] - torch.tensor(completion.logprobs)).abs().tolist()
    assert 2e-4 < statistics.fmean(gaps) < 0.05
