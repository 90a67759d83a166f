"""Hydra composition, with the environment between the command line and the recipe."""

import difflib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError

from contextpilot.config.environment import METHOD, SERVICES, Variables, read_variable
from contextpilot.config.resolvers import register_resolvers
from contextpilot.errors import UserError
from contextpilot.files import CONFIG_DIR
from contextpilot.settings import Settings

_GROUPS = ("agent", "device", "recipe")


def compose(command: str, overrides: Sequence[str], variables: Variables, search: Sequence[Path] = ()) -> DictConfig:
    """Compose configs/`command`/main.yaml. `search` lists more folders of configs."""
    register_resolvers()
    ConfigStore.instance().store("method_defaults", {"contextpilot": Settings().model_dump(mode="json")})
    parsed = parse_overrides(overrides)
    folders = ",".join(f"'file://{folder}'" for folder in (CONFIG_DIR, *search))
    search_path = f"hydra.searchpath=[{folders}]"
    with hydra.initialize_config_dir(str(CONFIG_DIR / command), version_base="1.3"):
        try:
            try:
                config = hydra.compose("main", [search_path, *overrides])
            except HydraException:
                choices = [str(override.input_line) for override in parsed if override.key_or_group in _GROUPS]
                _refuse_unknown_keys(hydra.compose("main", [search_path, *choices]), parsed)
                raise
        except MissingConfigException as error:
            options = f" The choices: {', '.join(error.options)}." if error.options else ""
            raise UserError(f"There is no config {error.missing_cfg_file}.{options}") from error
        except HydraException as error:
            raise UserError(" ".join(str(error).splitlines()[:2])) from error
    given = {override.key_or_group for override in parsed}
    for name, (key, kind) in variables.items():
        if key not in given and (value := read_variable(name, kind)) is not None:
            OmegaConf.update(config, key, as_literal(value), merge=False)
    return config


def parse_overrides(overrides: Sequence[str]) -> list[Override]:
    parsed = []
    for override in overrides:
        try:
            parsed += OverridesParser.create().parse_overrides([override])
        except HydraException as error:
            key = override.partition("=")[0]
            raise UserError(
                f"Cannot read the override of {key}: write key=value, and quote a value that has special "
                f"characters, as in \"{key}='a, b'\"."
            ) from error
    return parsed


def resolved(config: Any) -> Any:
    try:
        return OmegaConf.to_container(config, resolve=True)
    except OmegaConfBaseException as error:
        raise UserError(f"Cannot resolve {error.full_key}: {str(error).splitlines()[0]}") from error


def freeze(config: DictConfig) -> None:
    """Replace every interpolation by its value, since other processes know none of our resolvers."""
    values = OmegaConf.create(as_literal(resolved(config)))
    for key in values:
        config[key] = values[key]


def read_settings(config: DictConfig) -> Settings:
    try:
        return Settings.model_validate(resolved(config.contextpilot))
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(("contextpilot", *map(str, problem["loc"])))
        if problem["type"] == "extra_forbidden":
            raise _unknown_key(key, {"contextpilot": Settings().model_dump()}) from error
        message = problem["msg"].removeprefix("Value error, ")
        names = [
            name
            for name, (known, _) in {**METHOD, **SERVICES}.items()
            if known == key or (known.startswith(key) and known.rpartition(".")[2] in message)
        ]
        # An address is refused for holding a login or a query, so its value may be a key.
        hidden = isinstance(problem["input"], dict) or key.endswith(("host", "base_url"))
        given = "" if hidden else f", not {problem['input']!r}"
        where = f"{key} ({', '.join(names)})" if names else key
        raise UserError(f"{where}: {message}{given}.") from error


def as_literal(value: Any) -> Any:
    """Keep OmegaConf from reading `${...}` in a user's text as an interpolation."""
    if isinstance(value, dict):
        return {key: as_literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_literal(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def _refuse_unknown_keys(config: DictConfig, overrides: Sequence[Override]) -> None:
    tree = OmegaConf.to_container(config)
    known = {*_keys(tree), *_GROUPS}
    for override in overrides:
        if not (override.is_add() or override.is_force_add()) and override.key_or_group not in known:
            raise _unknown_key(override.key_or_group, tree)


def _unknown_key(key: str, tree: Any) -> UserError:
    known = [*_keys(tree), *_GROUPS]
    close = difflib.get_close_matches(key, known, n=1, cutoff=0.75) or [
        name for name in known if name.endswith("." + key.rpartition(".")[2])
    ]
    return UserError(f"There is no setting {key}." + (f" Did you mean {close[0]}?" if close else ""))


def _keys(tree: Any, prefix: str = "") -> Iterator[str]:
    for key, value in tree.items():
        yield f"{prefix}{key}"
        if isinstance(value, dict):
            yield from _keys(value, f"{prefix}{key}.")
