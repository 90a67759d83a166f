import pytest
import torch

from contextpilot.packing import attention
from tests.packing.forests import VOCABULARY, model_of


@pytest.mark.parametrize("lengths", [(1, 511, 512, 513), (700,)])
def test_rows_padded_as_on_a_gpu_keep_their_logits_and_gradients(lengths, monkeypatch):
    monkeypatch.setitem(attention.ROW_MULTIPLE, "cpu", attention.ROW_MULTIPLE["cuda"])
    seen, sdpa = set(), attention.sdpa_attention_forward
    monkeypatch.setattr(attention, "sdpa_attention_forward", lambda *a, **k: seen.add(a[1].shape[2]) or sdpa(*a, **k))
    tokens = torch.randint(VOCABULARY, (1, sum(lengths)), generator=torch.Generator().manual_seed(0))
    positions = torch.cat([torch.arange(length) for length in lengths])[None]
    padded, plain = model_of("qwen3"), model_of("qwen3", "sdpa")

    found = padded(tokens, position_ids=positions, use_cache=False).logits
    expected = torch.cat([plain(row).logits for row in tokens.split(lengths, dim=1)], dim=1)

    assert seen == ({512, 1024} if len(lengths) > 1 else {1024})
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)
    torch.testing.assert_close(
        torch.autograd.grad(found.square().mean(), padded.parameters()),
        torch.autograd.grad(expected.square().mean(), plain.parameters()),
        atol=1e-5,
        rtol=0,
    )
