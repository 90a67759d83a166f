"""How many cores a process computes on."""

import os

import psutil
import torch


def use_cores(processes: int = 1) -> None:
    """Take this process's share of the machine, since Ray gives its workers one thread each."""
    allowed = len(os.sched_getaffinity(0))
    cores = int(os.environ.get("CONTEXTPILOT_CPU_THREADS") or min(allowed, psutil.cpu_count(logical=False) or allowed))
    torch.set_num_threads(max(1, cores // processes))
