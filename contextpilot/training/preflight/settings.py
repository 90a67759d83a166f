"""The first check of a run: settings that the other checks can read, whatever is wrong with some of them."""

from omegaconf import DictConfig

from contextpilot.checklist import Checklist, check_settings
from contextpilot.errors import UserError
from contextpilot.settings import Settings
from contextpilot.settings.loading.compose import THE_REST, as_literal, freeze, read_settings
from contextpilot.settings.loading.environment import TRAIN
from contextpilot.training.preflight.folders import settle_paths


def settle_settings(checks: Checklist, config: DictConfig) -> Settings:
    """Validate our settings, resolve every interpolation in `config`, and make its paths absolute."""
    try:
        config.contextpilot = as_literal(check_settings(checks, config, TRAIN).model_dump(mode="json"))
        freeze(config)
    except UserError as error:
        checks.refuse("contextpilot", str(error))
        checks.skip(THE_REST)
        checks.stop_on_problems()
    settle_paths(config)
    return read_settings(config)
