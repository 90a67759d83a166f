"""The checks of `contextpilot sft`. Neither the teacher nor distillation uses a service, so none is asked."""

from dataclasses import dataclass
from pathlib import Path

from hydra.errors import InstantiationException
from omegaconf import DictConfig

from contextpilot.agent.agent import Agent
from contextpilot.checklist import FAILED, Checklist
from contextpilot.errors import UserError
from contextpilot.rendering.renderer import Renderer
from contextpilot.rollout.fitting import check_questions_fit
from contextpilot.settings import Settings
from contextpilot.tasks.task import Task
from contextpilot.training.cluster.process import check_plugin_loaded
from contextpilot.training.inputs import TaskFiles
from contextpilot.training.preflight.folders import DOCUMENT_DIR, check_folders, make_folders
from contextpilot.training.preflight.model import check_agent, check_model, find_model
from contextpilot.training.preflight.rules import check_sft_rules
from contextpilot.training.preflight.settings import settle_settings
from contextpilot.training.preflight.topology import GPUS, check_gpus
from contextpilot.training.sft.trials import SolvedTrial, check_some_fit, find_solved, sample_trials, split_sources
from contextpilot.warmstart.scratch import create_model
from contextpilot.warmstart.teacher import check_teachable

_TEACHER = "the teacher's tasks and tools"


@dataclass(frozen=True)
class WarmStart:
    """Usable only if the checks found no problem."""

    settings: Settings
    agent: Agent
    tasks: list[Task]
    trials: list[SolvedTrial]
    model: Path
    renderer: Renderer


def sft_preflight(checks: Checklist, config: DictConfig, scratch: Path, *, only_check: bool) -> WarmStart:
    """A launch stops here on any problem. Without one, its folders are in place.

    A new model is made in `scratch`: the run's folder is not locked yet, and may hold the one that another run uses.
    """
    settings, data = settle_settings(checks, config), config.data
    check_sft_rules(config, settings, checks)
    check_folders(checks, config)
    agent, schemas = check_agent(checks, settings)
    if config.trainer.device == "cuda":
        checks.run("the number of GPUs", check_gpus, config.trainer.n_gpus_per_node, needs=[GPUS])
    task_files, results_folders = split_sources(data.train_files)
    found = [checks.run(f"the trials in {folder}", find_solved, folder) for folder in results_folders]
    trials = sample_trials([trial for each in found if each is not FAILED for trial in each], data.train_max_samples)
    new, aside = settings.warm_start.from_scratch, only_check or not checks.valid(DOCUMENT_DIR)
    tasks: list[Task] = []
    teachable = FAILED
    if uses_teacher := task_files or not results_folders:
        files = TaskFiles(checks, str(scratch) if aside else data.document_dir, store=new or not aside)
        tasks = files.check(task_files, "data.train_files", data.train_max_samples)
        teachable = checks.run(
            _TEACHER, lambda tasks, agent: check_teachable(tasks, agent.tool_names), tasks or FAILED, agent
        )
        if settings.agent.gating:
            checks.refuse(
                "contextpilot.agent.gating",
                "The scripted teacher keeps its own order: set contextpilot.agent.gating=false.",
            )
    elif new:
        checks.refuse(
            "data.train_files", "A model from scratch takes its tokenizer from generated tasks: add a file of them."
        )
    if not checks.valid("model.path", "contextpilot.warm_start"):
        folder = FAILED
    elif new:
        inputs = (scratch / "initial", tasks, agent, settings)
        folder = checks.run("making the new model", create_model, *inputs, needs=["contextpilot"], after=[teachable])
    else:
        folder = find_model(checks, config.model.path)
    model = check_model(checks, folder, schemas, settings)
    if uses_teacher:
        checks.run(
            "the questions against the token limits",
            check_questions_fit,
            *(tasks or FAILED, agent, model.renderer, settings.limits, settings.limits.stop_tokens, not only_check),
            needs=["contextpilot.limits"],
        )
    if results_folders:
        usable, subject = trials if trials and agent is not FAILED else FAILED, "the trials against the student"
        checks.run(subject, check_some_fit, usable, model.renderer, settings, needs=["contextpilot.limits"])
    if not only_check:
        checks.stop_on_problems()
        make_folders(config)
    return WarmStart(settings, agent, tasks, trials, folder, model.renderer)


def sft_preflight_in_verl(checks: Checklist, config: DictConfig) -> None:
    """It imports verl, so `prepare_process` comes first."""
    plugin = checks.run("verl's loading of the plugin", check_plugin_loaded, config.trainer.device)
    checks.run(
        "verl's own validation", _check_with_verl, config, needs=["engine", "optim", "checkpoint"], after=[plugin]
    )


def _check_with_verl(config: DictConfig) -> None:
    from verl.utils.config import omega_conf_to_dataclass

    try:
        for section in (config.engine, config.optim, config.checkpoint):
            omega_conf_to_dataclass(section)
    except (AssertionError, ValueError, InstantiationException) as error:
        raise UserError(f"verl refuses these settings: {' '.join(str(error).split())}") from error
