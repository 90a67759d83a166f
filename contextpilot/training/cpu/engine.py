"""The FSDP engine of a rank on a CPU."""

from dataclasses import replace
from typing import Any

from contextpilot.training.ranks.packed_engine import PackedEngine


class CpuEngine(PackedEngine):
    def _build_fsdp_module(self, module: Any) -> Any:
        # verl offloads a reference model to pinned memory, which needs a GPU.
        config: Any = self.engine_config
        self.engine_config: Any = replace(config, forward_only=False)
        try:
            return super()._build_fsdp_module(module)
        finally:
            self.engine_config = config
