import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from benchmarks import gpu_check
from contextpilot.packing.pack import Pack


@pytest.mark.full
def test_the_script_runs_on_torch_and_transformers_alone_and_says_that_it_checked_no_gpu(tmp_path):
    blocked = ["pydantic", "hydra", "omegaconf", "verl", "ray", "peft", "tantivy", "dotenv", "pyarrow"]
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({blocked}))")
    variables = os.environ | {"PYTHON": sys.executable, "PYTHONPATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    script = Path(__file__).parents[2] / "sh" / "check_gpu.sh"
    done = subprocess.run(["bash", script], cwd=tmp_path, env=variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "Packed and row-by-row scoring agree." in done.stdout
    assert done.stdout.count("peak memory") == 5
    assert "part 2 was skipped" in done.stdout and "No GPU was found, so none was checked" in done.stdout
    assert done.stdout.splitlines()[-1].startswith("  contextpilot.scoring.packed=")


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setitem(gpu_check.SIZES, "cpu", gpu_check.Size(64, 1, 64, 100, 100, 3))
    monkeypatch.setattr(gpu_check, "_ATTENTION_CALLS", 1)


def test_sound_packs_pass(no_gpu, capsys):
    assert gpu_check.main([]) == 0
    assert "packs agree" in capsys.readouterr().out.splitlines()[-1]


@pytest.mark.parametrize(
    "ends",
    [lambda pack: torch.full_like(pack.token_ids, len(pack.token_ids)), lambda _: 1 / 0],
    ids=["no mask", "an error"],
)
def test_packs_that_see_across_rows_or_cannot_run_fail_the_check_and_stay_off(no_gpu, monkeypatch, capsys, ends):
    monkeypatch.setattr(Pack, "ends", property(ends))
    assert gpu_check.main([]) == 1
    printed = capsys.readouterr().out
    assert "FAILED" in printed and "scoring.packed=false" in printed.splitlines()[-1]


def test_the_second_part_needs_vllm_and_takes_one_gpu(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(gpu_check, "TRAIN_ON_VLLM", tmp_path / "train.sh")
    (tmp_path / "train.sh").write_text('echo "$@$MODEL_PATH$SAVE_DIR"; exit 3')
    monkeypatch.setenv("MODEL_PATH", "/the/real/model")
    monkeypatch.setenv("SAVE_DIR", "/the/real/run")
    monkeypatch.setitem(sys.modules, "vllm", None)
    assert gpu_check.train_on_vllm("cuda", []) is None
    assert "Skipped: vLLM is not installed" in capfd.readouterr().out
    monkeypatch.setitem(sys.modules, "vllm", SimpleNamespace(__spec__="found"))
    assert gpu_check.train_on_vllm("cuda", ["a=b"]) is False
    assert capfd.readouterr().out == f"trainer.n_gpus_per_node=1 trainer.nnodes=1 {gpu_check._LARGE_STEPS} a=b\n"


def test_bf16_changes_a_long_rows_gradient_little():
    """The limit for packs is a multiple of this difference, so a large one would let any fault pass."""
    model, rows = gpu_check.make_model(gpu_check.Size(64, 1, 64, 0, 0, 0), "cpu"), gpu_check.make_rows(1, 3000, 64)
    attention = model.model.layers[0].self_attn
    for projection in (attention.v_proj, attention.o_proj):
        projection.weight.data *= 8  # Attention then weighs what it does at 64 times the width.
    by_row = partial(gpu_check.row_by_row, model)
    _, exact = gpu_check.logprobs_and_gradient(model, by_row, rows)
    _, rounded = gpu_check.logprobs_and_gradient(gpu_check.in_bf16(model), by_row, rows)
    assert (rounded - exact).norm() < 0.02 * exact.norm()  # With rounded rotary frequencies it is 0.04.
