"""The checks of `contextpilot sft`. Neither the teacher nor distillation uses a service, so none is asked."""

from dataclasses import dataclass
from pathlib import Path

from omegaconf import DictConfig

from contextpilot.agent.agent import Agent
from contextpilot.checklist import FAILED, Checklist
from contextpilot.rendering.renderer import Renderer
from contextpilot.rollout.fitting import check_questions_fit
from contextpilot.settings import Settings
from contextpilot.tasks.task import Task
from contextpilot.training.inputs import TaskFiles
from contextpilot.training.preflight.folders import DOCUMENT_DIR, check_folders, make_folders
from contextpilot.training.preflight.model import check_agent, check_attention, check_model, find_model
from contextpilot.training.preflight.rules import check_sft_rules
from contextpilot.training.preflight.settings import settle_settings
from contextpilot.training.preflight.topology import GPUS, check_gpus
from contextpilot.training.sft.trials import SolvedTrial, check_some_fit, find_solved, sample_trials, split_sources
from contextpilot.warmstart.scratch import create_model
from contextpilot.warmstart.teacher import check_teachable

_TEACHER = "the teacher's tasks and tools"


@dataclass(frozen=True)
class WarmStart:
    """What the checks loaded. It is usable only if they found no problem."""

    settings: Settings
    agent: Agent
    tasks: list[Task]
    trials: list[SolvedTrial]
    model: Path
    renderer: Renderer


def sft_preflight(checks: Checklist, config: DictConfig, scratch: Path, *, only_check: bool) -> WarmStart:
    """Run the checks that need no verl. A launch stops here on any problem, and otherwise makes its folders.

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
    from_scratch = settings.warm_start.from_scratch
    use_scratch = only_check or not checks.valid(DOCUMENT_DIR)
    tasks: list[Task] = []
    teachable = FAILED
    uses_teacher = task_files or not results_folders
    if uses_teacher:
        files = TaskFiles(
            checks,
            str(scratch) if use_scratch else data.document_dir,
            store=from_scratch or not use_scratch,
            columns=settings.columns.named(),
        )
        tasks = files.check(task_files, "data.train_files", data.train_max_samples)
        teachable = checks.run(
            _TEACHER, lambda tasks, agent: check_teachable(tasks, agent.tool_names), tasks or FAILED, agent
        )
        if settings.agent.gating:
            checks.refuse(
                "contextpilot.agent.gating",
                "The scripted teacher keeps its own order: set contextpilot.agent.gating=false.",
            )
    elif from_scratch:
        checks.refuse(
            "data.train_files", "A model from scratch takes its tokenizer from generated tasks: add a file of them."
        )
    if not checks.valid("model.path", "contextpilot.warm_start"):
        folder = FAILED
    elif from_scratch:
        inputs = (scratch / "initial", tasks, agent, settings)
        folder = checks.run("making the new model", create_model, *inputs, needs=["contextpilot"], after=[teachable])
    else:
        folder = find_model(checks, config.model.path)
    model = check_model(checks, folder, schemas, settings)
    checks.run("the model's attention", check_attention, model.config, config.model, "model")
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
