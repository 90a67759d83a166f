import pytest
import torch
from peft import LoraConfig, get_peft_model
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import GPT2Config

from contextpilot.packing.pack import Pack
from contextpilot.packing.prefixes import TokenRow
from contextpilot.packing.scorer import score, why_unpackable
from tests.packing.forests import FAMILIES, VOCABULARY, model_of, random_rows, row_by_row


def with_gradients(model, logprobs, entropy):
    weights = torch.linspace(-1, 2, len(logprobs)) / max(1, len(logprobs))
    loss = (weights * logprobs).sum() + 0.1 * (weights * entropy).sum()
    model.zero_grad()
    loss.backward()
    gradients = {name: weight.grad for name, weight in model.named_parameters()}
    return {"logprobs": logprobs, "entropy": entropy, "loss": loss, **gradients}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("checkpointing", [False, True])
def test_packed_logprobs_loss_and_gradients_equal_those_of_each_row_alone(family, checkpointing):
    packed, plain = (model_of(family, *name, tie_word_embeddings=checkpointing).train() for name in ([], ["eager"]))
    if checkpointing:
        packed.gradient_checkpointing_enable({"use_reentrant": False})
    for seed in range(12 if family in ("qwen3", "llama") else 2):
        rows = random_rows(f"{family} {checkpointing} {seed}")
        scores = score(packed, Pack.of(rows), temperature=0.7, logit_tokens=[5, 512][seed % 2], entropy=True)
        expected = with_gradients(plain, *row_by_row(plain, rows, 0.7))
        torch.testing.assert_close(with_gradients(packed, *scores), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("weights", [torch.float32, torch.bfloat16])
def test_checkpointing_changes_no_gradient_in_bf16(weights):
    def scored(model):
        with torch.autocast("cpu", torch.bfloat16):
            scores = score(model, Pack.of(random_rows("bf16")), temperature=0.6, logit_tokens=64, entropy=True)
        return with_gradients(model, *scores)

    plain, checkpointed = (model_of("llama").to(weights).train() for _ in range(2))
    checkpointed.gradient_checkpointing_enable({"use_reentrant": False})
    torch.testing.assert_close(scored(checkpointed), scored(plain), atol=0, rtol=0)
    assert all(weight.grad.any() for weight in checkpointed.parameters())


@pytest.mark.parametrize("targets", ["all-linear", ["q_proj", "lm_head"]])
@pytest.mark.filterwarnings("ignore:.*(lm_head|embedding)")
def test_a_model_with_lora_adapters_gives_the_scores_and_gradients_of_each_row_alone(targets):
    def adapted(*attention):
        model = model_of("qwen3", *attention)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(1)
            lora = LoraConfig(task_type="CAUSAL_LM", r=4, target_modules=targets, init_lora_weights=False)
            return get_peft_model(model, lora).train()

    packed, plain, rows = adapted(), adapted("eager"), random_rows(2, count=6, longest_step=40)
    packed.gradient_checkpointing_enable({"use_reentrant": False})
    found = with_gradients(packed, *score(packed, Pack.of(rows), temperature=0.7, logit_tokens=5, entropy=True))
    torch.testing.assert_close(found, with_gradients(plain, *row_by_row(plain, rows, 0.7)), atol=1e-5, rtol=0)
    assert all(weight.grad.any() for weight in packed.parameters() if weight.requires_grad)
    with packed.disable_adapter():
        reference = score(packed, Pack.of(rows), temperature=0.7, logit_tokens=5).logprobs
    torch.testing.assert_close(reference, row_by_row(model_of("qwen3", "eager"), rows, 0.7)[0], atol=1e-5, rtol=0)


def test_stretches_longer_than_the_kernels_tiles_agree_too():
    stem, generator = torch.arange(700) % VOCABULARY, torch.Generator().manual_seed(0)
    tails = torch.randint(VOCABULARY, (3, 600), generator=generator)
    rows = [
        TokenRow.of(torch.cat((stem[:n], tail)), torch.ones(90)) for n, tail in zip((700, 700, 9), tails, strict=True)
    ]
    packed, plain = model_of("qwen3"), model_of("qwen3", "sdpa")
    scores = score(packed, Pack.of(rows), temperature=1.0, logit_tokens=64, entropy=True)
    expected = with_gradients(plain, *row_by_row(plain, rows, 1.0))
    torch.testing.assert_close(with_gradients(packed, *scores), expected, atol=1e-5, rtol=0)


def test_padding_changes_no_score_or_gradient():
    model = model_of("qwen3")
    for seed in range(8):
        pack = Pack.of(random_rows(f"padded {seed}"))
        found, expected = (
            with_gradients(model, *score(model, each, temperature=1.0, logit_tokens=7, entropy=True))
            for each in (pack.padded(64), pack)
        )
        torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)


def test_in_bf16_a_cpu_multiplies_few_sizes_and_stays_near_fp32():
    model, sizes = model_of("qwen3"), set()
    packs = [Pack.of(random_rows(f"bf16 {seed}", count=5, longest_step=20)) for seed in range(6)]
    exact = [score(model, pack, temperature=1.0, logit_tokens=512).logprobs for pack in packs]
    for layer in (model.lm_head, model.model.layers[0].mlp.up_proj):
        layer.register_forward_pre_hook(lambda _, inputs: sizes.add(inputs[0].shape[-2]))
    with torch.autocast("cpu", torch.bfloat16):
        rounded = [score(model, pack, temperature=1.0, logit_tokens=512).logprobs for pack in packs]
    assert len({len(pack.token_ids) for pack in packs}) > 3
    assert sizes <= {0, 64, 128}
    torch.testing.assert_close(rounded, exact, atol=0.05, rtol=0)


def test_a_pack_with_nothing_trained_gives_every_weight_a_zero_gradient():
    model = model_of("qwen3")
    scores = score(model, Pack.of([TokenRow.of(torch.arange(9), torch.zeros(1))]), temperature=1.0, logit_tokens=8)
    scores.logprobs.sum().backward()
    assert scores.entropy is None
    assert [float(weight.grad.abs().max()) for weight in model.parameters()] == [0] * len(list(model.parameters()))


def test_no_more_logits_exist_at_a_time_than_a_slice_and_none_wait_for_the_backward_pass():
    lines, saved = [], []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            result = function(*arguments, **options or {})
            if function is torch.ops.aten._log_softmax.default:
                lines.append(len(result))
            return result

    model, rows = model_of("llama"), [TokenRow.of(torch.arange(200) % VOCABULARY, torch.ones(50))] * 3
    with Watch(), torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.shape) or t, lambda t: t):
        score(model, Pack.of(rows), temperature=1.0, logit_tokens=16).logprobs.sum().backward()
    assert sorted(lines) == [2, 2] + [16] * 6
    assert saved and (16, VOCABULARY) not in saved


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"attention": "sdpa"}, "attn_implementation is sdpa"),
        ({"sliding_window": 8}, "sliding window"),
        ({"attention_dropout": 0.1}, "dropout"),
        ({"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}, "dynamic rotary"),
    ],
)
def test_a_model_that_a_pack_would_change_is_refused_with_the_reason(options, reason):
    with pytest.raises(ValueError, match=reason):
        score(model_of("mistral", **options), Pack.of(random_rows(0)), temperature=1.0, logit_tokens=8)


def test_an_unknown_family_is_named():
    assert "gpt2" in why_unpackable(GPT2Config())
