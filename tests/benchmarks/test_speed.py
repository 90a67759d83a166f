"""The speed benchmark's arithmetic, and its part that needs only torch and transformers."""

import json
import os
import subprocess
import sys

import pytest
import torch

from benchmarks import gpu_check
from benchmarks.rollout_profile import Timed, summarize
from benchmarks.speed import bare, sft, step, tokens
from contextpilot.rollout.rows import Row
from tests.support.commands import ROOT


def test_each_repeat_has_every_side_on_as_many_queries_and_three_in_ten_are_first():
    sides = [step.schedule(number) for number in range(2, 11)]
    assert sides[:6] == [(1, "stock"), (1, "exact"), (1, "fast"), (2, "fast"), (2, "exact"), (2, "stock")]
    assert [step.queries_in(number) for number in range(2, 11)] == [4] * 3 + [3] * 6


def logged(gradient=1, **seconds):
    counts = {"row_tokens": 175, "distinct_tokens": 100, "trained_tokens": 5}
    metrics = {"actor/grad_norm": gradient, "rollout/no_signal_share": 0.25, "rollout/queries": 4}
    counts["update_share"] = 0.75
    metrics |= {f"scoring/{name}": count for name, count in counts.items()}
    return [
        metrics | {f"timing_s/{name}": value for name, value in (seconds | {"step": sum(seconds.values())}).items()}
    ]


def test_the_ratios_compare_the_phases_that_they_name_and_only_equal_work():
    stock = logged(gen=3, old_log_prob=1, ref=1, update_actor=4)
    sides = {"stock": stock, "exact": logged(ref=1, update_actor=2), "fast": logged(gen=3, update_actor=1)}
    assert {name: found["median"] for name, found in step.ratios(sides).items()} == {
        "update_speedup": 2,
        "update_bound": 1.75,
        "fast_update_speedup": 6,
        "fast_over_tuned_verl": 4,
        "step_speedup": 2.25,
    }
    with pytest.raises(RuntimeError, match="did not do the same work"):
        step.ratios(sides | {"exact": logged(gradient=1.01, update_actor=2)})


def test_ranks_in_lockstep_each_pay_for_the_largest_pack():
    rows = [torch.tensor(row) for row in ([1, 2, 3, 4], [1, 2, 3, 5], [6, 7])]
    assert tokens.lockstep_tokens([range(3)], rows, [0, 3, 0], ranks=1, budget=9) == 7
    assert tokens.lockstep_tokens([range(3)], rows, [0, 3, 0], ranks=2, budget=9) == 10


def test_a_profile_counts_overlapping_requests_once_and_a_replica_with_none_as_idle():
    requests = [Timed(0, 4, "a", 0), Timed(1, 2, "a", 0), Timed(3, 6, "a", 1), Timed(8, 10, "b", 2)]
    figures = {"seconds": 10, "idle_share": 0.8, "straggler_share": 0.4, "requests": 4}
    assert summarize(requests, replicas=4) == pytest.approx(figures)


def test_the_bare_baseline_scores_each_row_as_if_alone():
    model, rows = gpu_check.make_model(gpu_check.SIZES["cpu"], "cpu"), gpu_check.make_rows(6, 100, 256)
    together = list(bare.end_to_end(model, 150, rows))
    assert 1 < len(together) < len(rows)
    alone = torch.cat(list(gpu_check.row_by_row(model, rows)))
    torch.testing.assert_close(torch.cat(together).sort().values, alone.sort().values)


def test_thinning_keeps_a_shared_prefix_and_the_trained_share():
    first, second = (sft.thinned(Row([1] * 48, [token] * 16, [1] * 16, [], 1)) for token in (2, 3))
    assert first.response[:3] == second.response[:3] and first.response[3] != second.response[3]
    assert first.mask == [0, 0, 0, 1]


@pytest.mark.full
def test_the_bare_passes_run_on_torch_and_transformers_alone(tmp_path):
    blocked = ["pydantic", "hydra", "omegaconf", "verl", "ray", "peft", "tantivy", "dotenv", "pyarrow"]
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({blocked}))")
    command = [sys.executable, ROOT / "benchmarks/run.py", "--only", "bare", "--repeats", "1", "--json"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["update_bound"]["median"] > 1 and report["update_speedup"]["baseline"] == "rows end to end"
    assert report["fast_update_speedup"].keys() >= {"median", "min", "max"}
