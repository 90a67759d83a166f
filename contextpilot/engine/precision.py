"""The precision in which a CPU computes."""

import torch


def cpu_precision(wanted: str) -> str:
    """Settle `auto`: bf16 if this CPU has instructions for it. Without them it is slower than fp32."""
    if wanted != "auto":
        return wanted
    capabilities = torch.cpu.get_capabilities()
    return "bf16" if any(map(capabilities.get, ("avx512_bf16", "amx_bf16", "bf16"))) else "fp32"
