"""verl's own checks. They import verl, which reads the environment as it loads, so `prepare_process` comes first."""

from collections.abc import Sequence
from typing import Any

from hydra.errors import InstantiationException
from omegaconf import DictConfig, OmegaConf

from contextpilot.checklist import Checklist
from contextpilot.errors import UserError
from contextpilot.training.cluster.process import check_plugin_loaded


def check_with_verl(checks: Checklist, config: DictConfig, sections: Sequence[str], needs: Sequence[str] = ()) -> Any:
    """Check that verl loads our plugin and accepts these sections. Returns FAILED if it does not load the plugin."""
    plugin = checks.run("verl's loading of the plugin", check_plugin_loaded, config.trainer.device)
    checks.run("verl's own validation", _validate, config, sections, needs=[*sections, *needs], after=[plugin])
    return plugin


def _validate(config: DictConfig, sections: Sequence[str]) -> None:
    from verl.trainer.ppo.utils import need_reference_policy
    from verl.utils.config import omega_conf_to_dataclass, validate_config

    try:
        if "actor_rollout_ref" in config:
            validate_config(config, use_reference_policy=need_reference_policy(config), use_critic=False)
        for section in sections:
            omega_conf_to_dataclass(OmegaConf.select(config, section))
    except (AssertionError, ValueError, InstantiationException) as error:
        raise UserError(f"verl refuses these settings: {' '.join(str(error).split())}") from error
