"""`contextpilot train`: check everything, then hand over to verl."""

from pathlib import Path

from omegaconf import DictConfig

from contextpilot.checklist import Checklist
from contextpilot.settings.loading.environment import FLAG, read_variable
from contextpilot.training.cluster.process import prepare_process
from contextpilot.training.preflight.folders import make_folders
from contextpilot.training.preflight.run import preflight, preflight_in_verl
from contextpilot.training.preflight.topology import runs_locally


def train(config: DictConfig) -> None:
    checks, only_check = Checklist(), bool(read_variable("PREFLIGHT_ONLY", FLAG))
    checked = preflight(checks, config, only_check=only_check)
    if not only_check:
        checks.stop_on_problems()  # Before the wait for verl to load.
    local = runs_locally(config)
    prepare_process(config.trainer.device, Path(str(config.paths.monitor_dir)), local=local)
    preflight_in_verl(checks, config, checked, only_check=only_check)
    if only_check:
        checks.report()
        return
    checks.stop_on_problems()
    make_folders(config)

    # It imports verl and Ray, which read the environment as they load.
    from contextpilot.training.launch import launch

    launch(config, checked.renderer, local=local, judge=checked.judge)
