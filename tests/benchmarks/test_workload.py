"""The speed benchmark's workload."""

import pytest

from benchmarks.speed.model import SCALE, VOCABULARY, describe, make_model
from benchmarks.speed.workload import prepare, token_counts, trees
from contextpilot.rollout.rows import build_rows
from contextpilot.settings.loading.compose import compose, read_settings

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def workload(tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("workload"), SCALE, VOCABULARY, tasks=4)


def test_the_overrides_give_the_workloads_settings(workload):
    composed = read_settings(compose("data", workload.overrides, {}))
    for section in ("agent", "limits", "documents", "reward"):
        assert getattr(composed, section) == getattr(workload.settings, section)


def test_the_trees_have_the_recipes_shape_and_only_the_first_has_no_signal(workload):
    found = trees(workload)
    counts = token_counts(found)
    assert [tree.has_signal for tree in found] == [False, True, True, True]
    assert counts["rows"] == 4 * 128 and 1.6 < counts["row_tokens"] / counts["distinct_tokens"] < 1.9
    shape = describe(make_model().config, [len(row.prompt + row.response) for row in build_rows(found[0])])
    assert shape["num_hidden_layers"] == 36 and shape["output_layer_share"] < 0.1
