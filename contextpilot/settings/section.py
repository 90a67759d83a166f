"""The base of every group of settings."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def _require_order(self, lesser: str, greater: str) -> None:
        """Refuse a value of the field `lesser` above that of the field `greater`."""
        if getattr(self, lesser) > getattr(self, greater):
            raise ValueError(f"{lesser} ({getattr(self, lesser)}) must not exceed {greater} ({getattr(self, greater)})")
