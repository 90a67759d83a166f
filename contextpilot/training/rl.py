"""`contextpilot train`: check everything, then hand over to verl."""

import logging
import os
from pathlib import Path

from omegaconf import DictConfig

from contextpilot.config.compose import read_settings
from contextpilot.config.environment import FLAG, read_variable
from contextpilot.training.preflight import preflight
from contextpilot.training.process import check_plugin_loaded, prepare_process

logger = logging.getLogger(__name__)


def train(config: DictConfig) -> None:
    device, only_check = config.trainer.device, read_variable("PREFLIGHT_ONLY", FLAG)
    local = device == "cpu" or (config.trainer.nnodes == 1 and os.environ.get("RAY_ADDRESS", "") in ("", "local"))
    renderer = preflight(config, read_settings(config), local=local)
    prepare_process(device, Path(config.paths.monitor_dir), local=local)
    check_plugin_loaded(device)

    # These import verl and Ray, which read the environment as they load.
    from contextpilot.training.export import export_model
    from contextpilot.training.fit import check_with_verl, fit

    check_with_verl(config)
    if only_check:
        logger.info("The checks pass. PREFLIGHT_ONLY is set, so nothing is launched.")
        return
    logger.info("Starting Ray and verl")
    trainer = fit(config, local=local)
    if not config.trainer.val_only:
        final = Path(config.trainer.default_local_dir) / "final"
        export_model(trainer.final_checkpoint() / "actor", renderer.tokenizer, final, device)
        logger.info("The trained model is in %s", final)
    for line in trainer.monitor.first_and_last_validation():
        logger.info(line)
