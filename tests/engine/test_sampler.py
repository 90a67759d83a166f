import pytest
import torch

from contextpilot.engine.sampler import distributions
from contextpilot.settings import Sampling
from tests.support.sampling import sampling_logprobs

LOGITS = torch.tensor([0.1, 0.4, 0.2, 0.3]).log() + 5
# (temperature, top-k, top-p), and the distribution that is left.
CASES = {
    (1.0, -1, 1.0): [0.1, 0.4, 0.2, 0.3],
    (1.0, 0, 1.0): [0.1, 0.4, 0.2, 0.3],
    (1.0, 99, 1.0): [0.1, 0.4, 0.2, 0.3],
    (0.5, -1, 1.0): [1 / 30, 16 / 30, 4 / 30, 9 / 30],
    (1.0, 2, 1.0): [0, 4 / 7, 0, 3 / 7],
    (1.0, -1, 0.75): [0, 4 / 9, 2 / 9, 3 / 9],
    (1.0, -1, 0.01): [0, 1, 0, 0],
    # Top-p comes last: two tokens hold 7/9 of the best three, and 25/30 at temperature 0.5.
    (1.0, 3, 0.75): [0, 4 / 7, 0, 3 / 7],
    (0.5, -1, 0.75): [0, 16 / 25, 0, 9 / 25],
    # Settings at and past the ends of single precision.
    (1e-40, -1, 1.0): [0, 1, 0, 0],
    (1e-38, 2, 0.8): [0, 1, 0, 0],
    (5e-324, -1, 0.8): [0, 1, 0, 0],
    (1e300, 2, 1.0): [0, 0.5, 0, 0.5],
    (1.0, -1, 1e-60): [0, 1, 0, 0],
    (1.0, 10**30, 1.0): [0.1, 0.4, 0.2, 0.3],
    # A greedy row has one token, with the model's own log-prob.
    (0.0, 2, 0.5): [0, 0.4, 0, 0],
}


def left_by(rows):
    return sampling_logprobs(LOGITS.expand(len(rows), -1), rows).exp().tolist()


@pytest.mark.parametrize("row", CASES, ids=str)
def test_temperature_top_k_and_top_p_leave_the_distribution_worked_out_by_hand(row):
    assert left_by([row]) == [pytest.approx(CASES[row], abs=1e-6)]


def test_each_row_of_a_batch_has_its_own_settings():
    assert left_by(list(CASES)) == [pytest.approx(expected, abs=1e-6) for expected in CASES.values()]


def test_a_draw_inverts_the_distribution_and_never_lands_on_an_excluded_token():
    logits = torch.tensor([0, 0.25, 0, 0.75, *[0] * 6]).log().expand(2, -1)
    samplings = [Sampling(temperature=temperature, top_p=1, top_k=-1) for temperature in (1, 0)]
    plain, greedy = distributions(logits, samplings, raw_logprobs=False)
    uniforms = [0, 0.24, 0.26, 1 - 2**-53]
    assert list(map(plain.draw, uniforms)) == [1, 1, 3, 3]
    assert list(map(greedy.draw, uniforms)) == [3] * 4


@pytest.mark.parametrize("raw", [False, True])
def test_under_top_k_a_distribution_keeps_only_those_tokens(raw):
    logits = torch.randn(1, 5000, generator=torch.Generator().manual_seed(0))
    (found,) = distributions(logits, [Sampling(temperature=1, top_k=3, top_p=1)], raw_logprobs=raw)
    best = logits[0].topk(3).indices
    expected = logits[0].log_softmax(-1)[best] if raw else logits[0, best].log_softmax(-1)
    assert [found.draw(uniform) for uniform in (0, 0.5, 0.999)] == sorted(best.tolist())
    assert list(map(found.logprob, best.tolist())) == pytest.approx(expected.tolist())
    assert found.top_logprobs[:3] == pytest.approx(expected.tolist())
    assert (len(found.cumulative), len(found.logprobs), len(found.top_logprobs)) == (3, 3, 10 if raw else 3)


def test_logits_that_are_not_numbers_are_refused():
    with pytest.raises(FloatingPointError, match="not finite"):
        distributions(torch.full((1, 10), torch.nan), [Sampling(temperature=0)], raw_logprobs=False)
