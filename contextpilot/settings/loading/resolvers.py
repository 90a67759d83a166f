"""Interpolations that the shipped configs use."""

from omegaconf import DictConfig, OmegaConf

from contextpilot.files import CONFIG_DIR, expand_home
from contextpilot.settings import Limits


def task_file(folder: str, split: str) -> str:
    """Find a split under its published name, in the folder or its data/, or as `data synth` names it."""
    published = f"{split}-00000-of-00001.parquet"
    candidates = [expand_home(str(folder)) / name for name in (published, f"data/{published}", f"{split}.parquet")]
    return str(next((path for path in candidates if path.exists()), candidates[0]))


def longest_row(limits: DictConfig, train_on_cleanup: bool) -> int:
    # The limits are validated later, where a mistake gets a better message.
    return Limits.model_construct(**{str(key): limits[key] for key in limits}).longest_row(train_on_cleanup)


def product(first: int, second: int) -> int:
    # A factor that is no whole number is refused later, by its name.
    return first * second if isinstance(first, int) and isinstance(second, int) else 0


def shipped(name: str) -> str:
    return str(CONFIG_DIR / name)


def register_resolvers() -> None:
    for resolver in (task_file, longest_row, product, shipped):
        OmegaConf.register_new_resolver(f"contextpilot.{resolver.__name__}", resolver, replace=True)
