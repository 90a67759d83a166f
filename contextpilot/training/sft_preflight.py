"""The checks of `contextpilot sft`. The teacher uses no service, so none is asked."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from hydra.errors import InstantiationException
from omegaconf import DictConfig

from contextpilot.agent.agent import Agent
from contextpilot.checklist import FAILED, Checklist
from contextpilot.errors import UserError
from contextpilot.policy.renderer import Renderer
from contextpilot.settings import Settings
from contextpilot.tasks.task import Task
from contextpilot.training.folders import DOCUMENT_DIR, check_folders, make_folders
from contextpilot.training.inputs import TaskFiles, check_questions_fit
from contextpilot.training.model_checks import check_agent, check_model, find_model
from contextpilot.training.process import check_plugin_loaded
from contextpilot.training.rules import check_sft_rules
from contextpilot.training.setting_checks import check_settings
from contextpilot.training.topology import GPUS, check_gpus
from contextpilot.warmstart.scratch import create_model
from contextpilot.warmstart.teacher import check_teachable

_TEACHER = "the teacher's tasks and tools"


@dataclass(frozen=True)
class WarmStart:
    """Usable only if the checks found no problem."""

    settings: Settings
    agent: Agent
    tasks: list[Task]
    model: Path
    renderer: Renderer


def sft_preflight(checks: Checklist, config: DictConfig, *, only_check: bool) -> WarmStart:
    """A launch stops here on any problem. Without one, its folders and any new model are in place."""
    settings, data = check_settings(checks, config), config.data
    check_sft_rules(config, settings, checks)
    check_folders(checks, config)
    agent, schemas = check_agent(checks, settings)
    if config.trainer.device == "cuda":
        checks.run("the number of GPUs", check_gpus, config.trainer.n_gpus_per_node, needs=[GPUS])
    # A new model is made aside: the run's folder may hold the one that its checkpoints started from.
    with tempfile.TemporaryDirectory(prefix="contextpilot-") as scratch:
        new, aside = settings.warm_start.from_scratch, only_check or not checks.sound(DOCUMENT_DIR)
        files = TaskFiles(checks, scratch if aside else data.document_dir, store=new or not aside)
        tasks = files.check(data.train_files, "data.train_files", data.train_max_samples)
        checks.run(_TEACHER, lambda tasks, agent: check_teachable(tasks, agent.tool_names), tasks or FAILED, agent)
        if not checks.sound("model.path", "contextpilot.warm_start"):
            folder = FAILED
        elif new:
            inputs = (Path(scratch) / "initial", tasks, agent, settings)
            folder = checks.run("making the new model", create_model, *inputs, needs=[_TEACHER, "contextpilot"])
        else:
            folder = find_model(checks, config.model.path)
        model = check_model(checks, folder, schemas, settings)
        checks.run(
            "the questions against the token limits",
            check_questions_fit,
            *(tasks or FAILED, agent, model.renderer, settings.limits, settings.limits.stop_tokens, not only_check),
            needs=["contextpilot.limits"],
        )
        if not only_check:
            checks.stop_on_problems()
            make_folders(config)
            if new:
                folder = shutil.copytree(folder, Path(config.trainer.default_local_dir) / "initial", dirs_exist_ok=True)
    return WarmStart(settings, agent, tasks, folder, model.renderer)


def sft_preflight_in_verl(checks: Checklist, config: DictConfig) -> None:
    """It imports verl, so `prepare_process` comes first."""
    checks.run(plugin := "verl's loading of the plugin", check_plugin_loaded, config.trainer.device)
    checks.run("verl's own validation", _check_with_verl, config, needs=[plugin, "engine", "optim", "checkpoint"])


def _check_with_verl(config: DictConfig) -> None:
    from verl.utils.config import omega_conf_to_dataclass

    try:
        for section in (config.engine, config.optim, config.checkpoint):
            omega_conf_to_dataclass(section)
    except (AssertionError, ValueError, InstantiationException) as error:
        raise UserError(f"verl refuses these settings: {' '.join(str(error).split())}") from error
