"""Hydra composition, with the environment between the command line and the recipe."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from contextpilot.errors import Problems, UserError, first_line
from contextpilot.files import CONFIG_DIR, expand_home
from contextpilot.settings import Settings
from contextpilot.settings.loading.carried import load_carried
from contextpilot.settings.loading.environment import TEXT, Variables, read_variable
from contextpilot.settings.loading.mistakes import GROUPS, invalid_settings, known_keys, unknown_key
from contextpilot.settings.loading.resolvers import register_resolvers

# A misspelt key or an unreadable value leaves open which run is meant, so other checks would mislead.
THE_REST = "everything but the settings"
_RUN_A_MODEL = ("ask", "eval", "filter", "train")


def compose(command: str, overrides: Sequence[str], variables: Variables, search: Sequence[Path] = ()) -> DictConfig:
    """Compose configs/`command`/main.yaml. `search` lists more folders of configs.

    The settings that the model carries beat the command's defaults and a shipped recipe, and lose to all that the
    user chose: overrides, variables, an `agent` preset and a recipe of their own.
    """
    register_resolvers()
    ConfigStore.instance().store("method_defaults", {"contextpilot": Settings().model_dump(mode="json")})
    parsed = parse_overrides(overrides)
    groups = {override.key_or_group: override.value() for override in parsed if override.key_or_group in GROUPS}
    _store_carried()
    config = _compose(command, parsed, variables, search)
    model = _model_folder(config) if command in _RUN_A_MODEL else None
    carried = load_carried(model) if model and groups.get("agent") != "default" else {}
    if not carried:
        return config
    has_own_recipe = "recipe" in groups and not (CONFIG_DIR / command / f"recipe/{groups['recipe']}.yaml").exists()
    _store_carried(**{"under_presets" if "agent" in groups or has_own_recipe else "over_presets": carried})
    return _compose(command, parsed, variables, search)


def _store_carried(**layers: dict[str, Any]) -> None:
    """Fill the two places that a command's list of defaults keeps for the model's settings."""
    for place in ("under_presets", "over_presets"):
        ConfigStore.instance().store(f"model_{place}", {"contextpilot": as_literal(layers.get(place, {}))})


def _model_folder(config: DictConfig) -> str | None:
    def value(key: str) -> Any:
        return OmegaConf.select(config, key, throw_on_resolution_failure=False)

    if "actor_rollout_ref" in config:
        name = value("actor_rollout_ref.model.path")
    elif not value("contextpilot.policy.base_url"):
        name = value("contextpilot.serve.model")
    else:
        # With the chat API any tokenizer will do, so its folder need not be the model's.
        own_tokenizer = value("contextpilot.policy.api") == "tokens" and value("contextpilot.policy.tokenizer")
        name = own_tokenizer or value("contextpilot.policy.model")
    return name if isinstance(name, str) else None


def _compose(command: str, parsed: Sequence[Override], variables: Variables, search: Sequence[Path]) -> DictConfig:
    problems: list[str] = []
    values = _read_variables(variables, {override.key_or_group for override in parsed}, problems)
    folders = ",".join(f"'file://{folder}'" for folder in (CONFIG_DIR, *search, *_custom_folders(command, parsed)))
    with hydra.initialize_config_dir(str(CONFIG_DIR / command), version_base="1.3"):
        try:
            config = _compose_known(command, f"hydra.searchpath=[{folders}]", parsed, problems)
        except (HydraException, OmegaConfBaseException, yaml.YAMLError, OSError, ValueError) as error:
            raise Problems([*problems, _describe(error)], [THE_REST]) from error
    for key, value in values.items():
        OmegaConf.update(config, key, as_literal(value), merge=False)
    if problems:
        try:
            problems += invalid_settings(resolved(config.contextpilot)).values()
        except UserError as error:
            problems.append(str(error))
        raise Problems(problems, [THE_REST])
    return config


def parse_overrides(overrides: Sequence[str]) -> list[Override]:
    parsed, problems = [], []
    for override in overrides:
        try:
            parsed += OverridesParser.create().parse_overrides([override])
        except HydraException:
            key = override.partition("=")[0]
            problems.append(
                f"Cannot read the override of {key}: write key=value, and quote a value that has special "
                f"characters, as in \"{key}='a, b'\"."
            )
    if problems:
        raise Problems(problems, ["everything else"])
    return parsed


def resolved(config: Any) -> Any:
    try:
        return OmegaConf.to_container(config, resolve=True)
    except OmegaConfBaseException as error:
        raise UserError(f"Cannot resolve {error.full_key}: {first_line(error)}") from error


def freeze(config: DictConfig) -> None:
    """Replace every interpolation by its value, since other processes know none of our resolvers."""
    values = OmegaConf.create(as_literal(resolved(config)))
    for key in values:
        config[key] = values[key]


def read_settings(config: DictConfig) -> Settings:
    values = resolved(config.contextpilot)
    if problems := invalid_settings(values):
        raise Problems(list(problems.values()))
    return Settings.model_validate(values)


def as_literal(value: Any) -> Any:
    """Keep OmegaConf from reading `${...}` in a user's text as an interpolation."""
    if isinstance(value, dict):
        return {key: as_literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_literal(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def _read_variables(variables: Variables, overridden: set[str], problems: list[str]) -> dict[str, Any]:
    values = {}
    for name, (key, kind) in variables.items():
        try:
            if key not in overridden and (value := read_variable(name, kind)) is not None:
                values[key] = value
        except UserError as error:
            problems.append(str(error))
    return values


def _custom_folders(command: str, overrides: Sequence[Override]) -> list[Path]:
    """Return the folder that `--config-dir` names, and its subfolder for this command if it has one."""
    given = read_variable("CONTEXTPILOT_CONFIG_DIR", TEXT)
    if not given:
        return []
    root = expand_home(given).absolute()
    if not root.is_dir():
        raise UserError(f"The config folder {root} (--config-dir) does not exist.")
    folders = [folder for folder in (root / command, root) if folder.is_dir()]
    for override in overrides:
        name = f"{override.key_or_group}/{override.value()}.yaml"
        if override.key_or_group not in GROUPS or root.resolve().is_relative_to(CONFIG_DIR):
            continue
        is_shipped = (CONFIG_DIR / name).exists() or (CONFIG_DIR / command / name).exists()
        if is_shipped and any((folder / name).exists() for folder in folders):
            raise UserError(f"{name} in {root} has the name of a shipped config, which would hide it. Rename it.")
    return folders


def _for_hydra(command: str, override: Override) -> str:
    line = str(override.input_line)
    # `+key=` also sets a key that exists, since a key that once had to be added may now be in a config.
    if override.is_add() and "." in override.key_or_group:
        return f"+{line}"
    # A command with no shipped recipe can still take the user's.
    if line.startswith("recipe=") and not (CONFIG_DIR / command / "recipe").is_dir():
        return f"+{line}"
    return line


def _compose_known(command: str, search_path: str, overrides: Sequence[Override], problems: list[str]) -> DictConfig:
    """Compose without the overrides of keys that do not exist, and add those to `problems`."""

    def composed(chosen: Sequence[Override]) -> DictConfig:
        return hydra.compose("main", [search_path, *(_for_hydra(command, override) for override in chosen)])

    try:
        return composed(overrides)
    except HydraException:
        known = known_keys(OmegaConf.to_container(composed([o for o in overrides if o.key_or_group in GROUPS])))
    unknown = [o for o in overrides if not (o.is_add() or o.is_force_add() or o.key_or_group in known)]
    problems += [unknown_key(override.key_or_group, known) for override in unknown]
    return composed([override for override in overrides if override not in unknown])


def _describe(error: Exception) -> str:
    if isinstance(error, MissingConfigException):
        options = f" The choices: {', '.join(error.options)}." if error.options else ""
        return f"There is no config {error.missing_cfg_file}.{options}"
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"Line {error.problem_mark.line + 1} of {error.problem_mark.name} is not valid YAML: {error.problem}."
    if not isinstance(error, HydraException):
        return f"Cannot read a config file: {first_line(error)}"
    if str(error).startswith("Ambiguous value"):
        return f"{first_line(error)}. Write a list as [a,b], quote a text, or sweep `train` with --multirun."
    return " ".join(str(error).splitlines()[:2])
