import pytest
import torch

from contextpilot.policy.sampling import draw, sampling_logprobs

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
    (0.0, 2, 0.5): [0.1, 0.4, 0.2, 0.3],
}


def distributions(rows):
    columns = (torch.tensor(column) for column in zip(*rows, strict=True))
    return sampling_logprobs(LOGITS.expand(len(rows), -1), *columns).exp().tolist()


@pytest.mark.parametrize("row", CASES, ids=str)
def test_temperature_top_k_and_top_p_leave_the_distribution_worked_out_by_hand(row):
    assert distributions([row]) == [pytest.approx(CASES[row], abs=1e-6)]


def test_each_row_of_a_batch_has_its_own_settings():
    assert distributions(list(CASES)) == [pytest.approx(expected, abs=1e-6) for expected in CASES.values()]


def test_a_draw_inverts_the_distribution_and_never_lands_on_an_excluded_token():
    uniforms = torch.tensor([0, 0.24, 0.26, 1 - 1e-12], dtype=torch.float64)
    logprobs = torch.tensor([0, 0.25, 0, 0.75, 0]).log().expand(4, -1)
    assert draw(logprobs, uniforms, torch.tensor([False] * 4)).tolist() == [1, 1, 3, 3]
    assert draw(logprobs, uniforms, torch.tensor([True, False, True, False])).tolist() == [3, 1, 3, 3]
