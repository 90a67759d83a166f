import pytest

from benchmarks.fsdp_memory import Case, measured_gib, planned_gib


@pytest.mark.filterwarnings("ignore:FSDP2-wrapped module")
@pytest.mark.parametrize(
    "case",
    [Case("two-layer", 4, tokens=4000), pytest.param(Case("two-layer", 1, 8, tokens=4000), marks=pytest.mark.full)],
    ids=str,
)
def test_the_planned_peak_is_that_of_a_traced_rank(case):
    assert planned_gib(case) == pytest.approx(measured_gib(case), rel=0.05)
