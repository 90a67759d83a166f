"""verl's `model.external_lib`: the modules that each rank imports."""

from omegaconf import DictConfig

# Version 0.1's configs listed these, so a user who added a module had to list them too. Ranks now prepare themselves.
_RELEASED = {f"contextpilot.training.{name}" for name in ("attention", "output_layer", "packed_engine", "cpu.engine")}


def drop_released_libraries(model: DictConfig) -> None:
    """Leave only the user's own modules in `model.external_lib`."""
    listed = [model.external_lib] if isinstance(model.external_lib, str) else model.external_lib or []
    model.external_lib = [name for name in listed if name not in _RELEASED] or None
