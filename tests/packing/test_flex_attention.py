"""The GPU's attention, as far as a CPU can run it: torch has no backward pass for it there."""

import pytest
import torch

from contextpilot.packing.cpu_attention import CpuAttention
from contextpilot.packing.flex_attention import BLOCK, FlexAttention, block_mask
from contextpilot.packing.pack import Pack
from contextpilot.packing.scorer import score
from tests.packing.forests import model_of, random_rows, row_by_row


@pytest.mark.parametrize("seed", range(8))
def test_the_block_lists_are_those_of_the_dense_mask(seed):
    ends = Pack.of(random_rows(seed, count=9, longest_step=400)).ends
    mask, blocks = block_mask(ends), -(-len(ends) // BLOCK)
    places = torch.arange(blocks * BLOCK)
    dense = (places <= places[:, None]) & (places[:, None] < torch.nn.functional.pad(ends, (0, -len(ends) % BLOCK)))
    assert torch.equal(mask.mask_mod(0, 0, places[:, None], places), dense)
    pairs = dense.view(blocks, BLOCK, blocks, BLOCK).sum((1, 3))
    for line, counts in enumerate(pairs.tolist()):
        partial = mask.kv_indices[0, 0, line, : mask.kv_num_blocks[0, 0, line]].tolist()
        whole = mask.full_kv_indices[0, 0, line, : mask.full_kv_num_blocks[0, 0, line]].tolist()
        assert partial == [block for block, count in enumerate(counts) if 0 < count < BLOCK**2]
        assert whole == [block for block, count in enumerate(counts) if count == BLOCK**2]


@pytest.mark.full
def test_the_compiled_kernel_gives_the_cpu_attentions_output():
    pack = Pack.of(random_rows(3, count=9, longest_step=400))
    generator = torch.Generator().manual_seed(0)
    states = [torch.randn(1, heads, len(pack.token_ids), 16, generator=generator) for heads in (4, 2, 2)]
    with torch.no_grad():
        found = FlexAttention(pack, torch.device("cpu"))(*states, 0.3)
    torch.testing.assert_close(found, CpuAttention(pack)(*states, 0.3), atol=1e-5, rtol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("seed", range(4))
def test_a_gpu_gives_the_logprobs_and_gradients_of_each_row_alone(seed):
    rows = random_rows(seed, count=9, longest_step=400)
    packed, plain = model_of("qwen3").cuda(), model_of("qwen3", "eager")
    found = score(packed, Pack.of(rows), temperature=1.0, logit_tokens=64).logprobs.cpu()
    expected = row_by_row(plain, rows, 1.0)[0]
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)
    torch.testing.assert_close(
        torch.autograd.grad(found.mean(), packed.parameters()),
        torch.autograd.grad(expected.mean(), plain.parameters()),
        atol=1e-5,
        rtol=0,
        check_device=False,
    )
