"""What a run's processes get of the user's environment, and what they leave behind."""

import os
import subprocess
import sys
from multiprocessing import shared_memory
from pathlib import Path

from contextpilot.training.cluster import leftovers
from contextpilot.training.cluster.process import prepare_process, worker_variables

HOLD_SEGMENTS = """
import multiprocessing, sys
from multiprocessing import shared_memory
segment, lock = shared_memory.SharedMemory(create=True, size=1), multiprocessing.get_context("spawn").Lock()
print(segment.name, "sem." + lock._semlock.name[1:], flush=True)
sys.stdin.read()
"""


def test_tuning_variables_reach_the_workers_but_no_key_or_address_does(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["contextpilot"])
    tuning = {"NCCL_IB_HCA": "mlx5", "GLOO_SOCKET_IFNAME": "eth1", "VLLM_USE_V1": "1", "TORCH_NCCL_BLOCKING_WAIT": "1"}
    private = {"VLLM_API_KEY": "secret", "VLLM_HOST_IP": "10.0.0.1", "OPENAI_API_KEY": "secret"}
    os.environ.update(tuning | private)
    prepare_process("cuda", tmp_path, local=False, vllm=True)
    passed = worker_variables()
    assert (tuning | {"VLLM_USE_FLASHINFER_SAMPLER": "0"}).items() <= passed.items()
    assert not {*private, "VLLM_USE_V2_MODEL_RUNNER"} & passed.keys()


def test_a_run_removes_its_own_sockets_and_no_other_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(leftovers, "_SOCKETS", tmp_path)
    for run in ("aa", "aab"):
        os.environ[leftovers.RUN_ID] = run
        leftovers.vllm_socket_folder().mkdir()
        (tmp_path / f"rl-colocate-zmq-{leftovers.sync_socket_id()}-replica-0-rank-0.sock").touch()
    os.environ[leftovers.RUN_ID] = "aa"
    leftovers.remove_sockets()
    assert ["aab" in path.name for path in tmp_path.iterdir()] == [True, True]


def test_the_shared_memory_of_a_child_is_unlinked_and_no_other():
    other = shared_memory.SharedMemory(create=True, size=1)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", HOLD_SEGMENTS], **pipes, text=True) as child:
        segments = [Path("/dev/shm", name) for name in (*child.stdout.readline().split(), other.name)]
        assert [segment.exists() for segment in segments] == [True, True, True]
        leftovers.unlink_shared_memory()
        assert [segment.exists() for segment in segments] == [False, False, True]
    other.unlink()


def test_the_compiler_finds_condas_driver_stub_after_the_users_own_libraries(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["contextpilot"])
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    (tmp_path / "lib" / "stubs").mkdir(parents=True)
    os.environ["LIBRARY_PATH"] = "/mine"
    prepare_process("cuda", tmp_path, local=False, vllm=True)
    assert worker_variables()["LIBRARY_PATH"] == f"/mine:{tmp_path}/lib/stubs"
