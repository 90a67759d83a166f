"""The first check of a run: settings that the other checks can read, whatever is wrong with some of them."""

from omegaconf import DictConfig

from contextpilot.checklist import Checklist, check_settings
from contextpilot.errors import UserError
from contextpilot.settings import Settings
from contextpilot.settings.loading.compose import THE_REST, as_literal, freeze, read_settings
from contextpilot.settings.loading.environment import TRAIN
from contextpilot.training.config import default_config
from contextpilot.training.preflight.folders import settle_paths
from contextpilot.training.preflight.ranges import check_values
from contextpilot.training.preflight.unused import changed_keys, warn_of_unused


def settle_settings(checks: Checklist, config: DictConfig) -> Settings:
    """Validate each setting by itself, resolve every interpolation in `config`, and make its paths absolute."""
    try:
        if config.get("model_engine", "dp") != "dp":
            raise UserError(f"model_engine cannot be {config.model_engine}: ContextPilot trains with FSDP2.")
        changed = changed_keys(config)
        checks.add_keys(default_config(config))
        config.contextpilot = as_literal(check_settings(checks, config, TRAIN).model_dump(mode="json"))
        freeze(config)
        checks.add_keys(config)
    except UserError as error:
        checks.refuse("contextpilot", str(error))
        checks.skip(THE_REST)
        checks.stop_on_problems()
    check_values(checks, config)
    warn_of_unused(checks, config, changed)
    settle_paths(config)
    return read_settings(config)
