"""The options of every command that takes settings."""

import argparse
import math
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from omegaconf import DictConfig


class _SetConfigDir(argparse.Action):
    """Sets the flag's variable, which every composition reads and the jobs of a sweep inherit."""

    def __call__(self, parser: Any, namespace: Any, folder: Any, option_string: Any = None) -> None:
        os.environ["CONTEXTPILOT_CONFIG_DIR"] = folder


def number_in(kind: type, least: float, most: float = math.inf) -> Callable[[str], Any]:
    """Make an argument type for numbers within bounds."""

    def number(text: str) -> Any:
        value = kind(text)
        if not least <= value <= most:
            bounds = f"at least {least}" if most == math.inf else f"from {least} to {most}"
            raise argparse.ArgumentTypeError(f"must be {bounds}, not {text}")
        return value

    return number


def add_settings_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", default=[], metavar="key=value", help="Hydra overrides")
    parser.add_argument("--cfg", "-c", choices=["job"], help="print the settings and stop")
    parser.add_argument("--resolve", action="store_true", help="with --cfg: show values in place of interpolations")
    parser.add_argument(
        "--config-dir",
        "-cd",
        action=_SetConfigDir,
        metavar="DIR",
        help="also find configs here, as DIR/recipe/NAME.yaml",
    )


def print_settings(config: "DictConfig", arguments: argparse.Namespace) -> None:
    import yaml
    from omegaconf import OmegaConf

    from contextpilot.settings.loading.compose import read_settings, resolved
    from contextpilot.settings.loading.secrets import redact

    read_settings(config)  # Invalid settings are refused, not printed.
    values = resolved(config) if arguments.resolve else OmegaConf.to_container(config)
    print(yaml.safe_dump(redact(values), sort_keys=False, allow_unicode=True), end="")


def take_paths(arguments: argparse.Namespace) -> list[str]:
    """Remove the paths from the overrides, and return them. A path may hold `=`, as `split=test/` does."""
    given = arguments.overrides
    paths = [item for item in given if "=" not in item or os.path.exists(item)]
    arguments.overrides = [item for item in given if item not in paths]
    return paths
