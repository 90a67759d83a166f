"""The sockets and shared memory of vLLM and the weight sync, which outlive a process that is killed."""

import contextlib
import os
import shutil
from pathlib import Path

import psutil

RUN_ID = "CONTEXTPILOT_RUN_ID"
"""The variable that tells the processes of a launch from those of any other."""

# verl's socket is always here, and a socket's path may have only 107 characters.
_SOCKETS = Path("/tmp")
_SHARED_MEMORY = Path("/dev/shm")
# vLLM's message queues and locks, and the buffer of a weight sync on a CPU.
_SEGMENTS = ("psm_", "sem.mp-", "verl_weights_")


def sync_socket_id() -> str:
    """Return what names this run's sync sockets. verl would use Ray's job id, which every local run shares."""
    return f"contextpilot{os.environ[RUN_ID]}"


def vllm_socket_folder() -> Path:
    return _SOCKETS / f"contextpilot-{os.environ[RUN_ID]}-vllm"


def unlink_shared_memory() -> None:
    """Remove the names of the segments that our child processes have mapped. The memory goes with the last of them."""
    inodes = set()  # Not names: the maker of a lock has it mapped under a temporary one.
    for process in psutil.Process().children(recursive=True):
        # psutil's `memory_maps` has no inodes. A process may end at any time.
        with contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError):
            maps = Path(f"/proc/{process.pid}/maps").read_text(errors="replace").splitlines()
            inodes |= {int(line.split()[4]) for line in maps if f" {_SHARED_MEMORY}/" in line}
    for segment in os.scandir(_SHARED_MEMORY) if inodes else ():
        if segment.name.startswith(_SEGMENTS) and segment.inode() in inodes:
            Path(segment).unlink(missing_ok=True)


def remove_sockets() -> None:
    """Remove this run's sockets from this machine."""
    if vllm_socket_folder().exists():
        shutil.rmtree(vllm_socket_folder())
    for socket in _SOCKETS.glob(f"rl-colocate-zmq-{sync_socket_id()}-*"):
        socket.unlink(missing_ok=True)
