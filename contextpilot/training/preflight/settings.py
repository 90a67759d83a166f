"""The first check of a run: settings that the other checks can read, whatever is wrong with some of them."""

from omegaconf import DictConfig, OmegaConf

from contextpilot.checklist import Checklist
from contextpilot.errors import UserError
from contextpilot.settings import Settings
from contextpilot.settings.loading.compose import THE_REST, freeze, read_settings, resolved
from contextpilot.settings.loading.mistakes import invalid_settings
from contextpilot.training.preflight.folders import settle_paths


def check_settings(checks: Checklist, config: DictConfig) -> Settings:
    """Freezes `config` and settles its paths.

    An invalid section fails as `contextpilot.<section>`, which skips the checks that need it. Its defaults take its
    place, only so that the rest can be read.
    """
    defaults = Settings().model_dump(mode="json")
    try:
        for key, problem in invalid_settings(resolved(config.contextpilot)).items():
            section = key.split(".")[1]
            checks.refuse(f"contextpilot.{section}", problem)
            if section in defaults:
                OmegaConf.update(config.contextpilot, section, defaults[section], merge=False, force_add=True)
            else:
                OmegaConf.set_struct(config.contextpilot, False)
                del config.contextpilot[section]
        freeze(config)
    except UserError as error:
        checks.refuse("the settings", str(error))
        checks.skip(THE_REST)
        checks.stop_on_problems()
    settle_paths(config)
    return read_settings(config)
