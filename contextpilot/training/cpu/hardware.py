"""How many cores a process computes on, and in what precision."""

import os

import psutil
import torch


def use_cores(processes: int = 1) -> None:
    """Take this process's share of the machine, since Ray gives its workers one thread each."""
    allowed = len(os.sched_getaffinity(0))
    cores = int(os.environ.get("CONTEXTPILOT_CPU_THREADS") or min(allowed, psutil.cpu_count(logical=False) or allowed))
    torch.set_num_threads(max(1, cores // processes))


def fastest_precision() -> str:
    """Return bf16 if this CPU has instructions for it. Without them it is slower than fp32."""
    capabilities = torch.cpu.get_capabilities()
    return "bf16" if any(map(capabilities.get, ("avx512_bf16", "amx_bf16", "bf16"))) else "fp32"
