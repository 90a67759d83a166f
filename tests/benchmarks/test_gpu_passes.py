"""The benchmark for one GPU, at a small size on a CPU."""

import json
import sys

import pytest

from tests.support.commands import ROOT, run


@pytest.mark.full
def test_both_paths_agree_and_each_has_its_plan():
    call = "compare_paths('two-layer', 4, 200, 'cpu')"
    code = f"import json; from benchmarks.gpu_passes import compare_paths; print(json.dumps({call}))"
    report = json.loads(run(sys.executable, "-c", code, cwd=ROOT).stdout.splitlines()[-1])

    assert report["logprob_difference"]["max"] < 1e-4
    assert report["packed"]["gradient_norm"] == pytest.approx(report["stock"]["gradient_norm"], rel=1e-4)
    assert report["stock"]["gradient_norm"] > 0 and report["stock"]["planned_gib"] > 0
    assert report["distinct_tokens"] < report["row_tokens"]
