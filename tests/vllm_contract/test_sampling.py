"""The embedded engine samples from the distribution that vLLM does."""

from itertools import product

import pytest
import torch

from tests.support.sampling import sampling_logprobs
from tests.vllm_contract.scripted_engine import sample

VOCABULARY = 200
SETTINGS = list(product([0.3, 0.7, 1.0, 1.5], [-1, 0, 1, 20, VOCABULARY + 1], [0.01, 0.8, 0.95, 1.0]))


def assert_same_distributions(settings):
    logits = 2 * torch.randn(len(settings), VOCABULARY, generator=torch.Generator().manual_seed(0))
    columns = [torch.tensor(column) for column in zip(*settings, strict=True)]
    theirs = sample(logits, *columns, logprobs=-1).logprobs_tensors.logprobs
    # Of a greedy row we keep the one token that can be drawn.
    theirs = theirs.masked_fill((columns[0][:, None] == 0) & (logits < logits.amax(-1, keepdim=True)), -torch.inf)
    torch.testing.assert_close(sampling_logprobs(logits, settings), theirs, atol=1e-5, rtol=1e-5)


def test_rows_with_different_settings_in_one_batch():
    assert_same_distributions(SETTINGS)


@pytest.mark.parametrize("setting", [(0.7, 20, 0.8), (1.0, -1, 1.0), (0.7, 20, 1.0), (0.7, 0, 0.8), (0.0, 20, 0.8)])
def test_batch_with_one_setting(setting):
    assert_same_distributions([setting] * 32)
