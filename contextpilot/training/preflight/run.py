"""The checks of `contextpilot train`, none of which starts Ray. They also settle the paths and the number of steps."""

import asyncio
import importlib.util
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from contextpilot.agent.agent import Agent
from contextpilot.agent.mistake import choices
from contextpilot.checklist import FAILED, Checklist, refuse_any
from contextpilot.clients.keys import Keys
from contextpilot.errors import UserError
from contextpilot.grading.grader import check_gradable, needs_judge
from contextpilot.planning.plan import check_gpu_memory
from contextpilot.rendering.renderer import Renderer
from contextpilot.rollout.branching import import_strategy
from contextpilot.rollout.credit import import_credit_rule
from contextpilot.rollout.fitting import check_questions_fit
from contextpilot.rollout.services import service_problems
from contextpilot.serving.model import check_heads
from contextpilot.settings import Settings
from contextpilot.settings.loading.compose import as_literal
from contextpilot.settings.references import is_reference
from contextpilot.tasks.task import Task
from contextpilot.training.checkpoints.resume import check_resumable
from contextpilot.training.checkpoints.store import checkpoints_in
from contextpilot.training.inputs import TaskFiles
from contextpilot.training.preflight.folders import DOCUMENT_DIR, MONITOR_DIR, SAVE_DIR, check_folders, make_folders
from contextpilot.training.preflight.model import check_agent, check_attention, check_model, check_vllm_runs, find_model
from contextpilot.training.preflight.rules import check_train_rules
from contextpilot.training.preflight.settings import settle_settings
from contextpilot.training.preflight.topology import GPUS, NODES, TENSOR_PARALLEL, check_gpus, check_vllm, runs_locally
from contextpilot.training.preflight.validation import check_with_verl

_ACTOR, _ROLLOUT, _MODEL = "actor_rollout_ref.actor", "actor_rollout_ref.rollout", "actor_rollout_ref.model.path"
_MODEL_SECTION = "actor_rollout_ref.model"
_TRAIN_FILES, _VAL_FILES, _BATCH = "data.train_files", "data.val_files", "data.train_batch_size"


@dataclass(frozen=True)
class Checked:
    """What the checks loaded. It is usable only if they found no problem."""

    settings: Settings
    renderer: Renderer
    judge: bool
    """Whether any task needs the judge."""
    keys: Keys
    model_config: Any


def preflight(checks: Checklist, config: DictConfig, *, only_check: bool) -> Checked:
    """Run the checks that need neither verl nor Ray."""
    settings = settle_settings(checks, config)
    local, rollout = runs_locally(config), config.actor_rollout_ref.rollout
    check_train_rules(config, settings, checks)
    if is_reference(settings.rollout.branching):
        checks.run("your branching strategy", import_strategy, settings.rollout.branching)
    if is_reference(settings.rollout.credit):
        checks.run("your credit rule", import_credit_rule, settings.rollout.credit)
    check_folders(checks, config)
    agent, schemas = check_agent(checks, settings)
    checks.run("the tools to fork at", _check_fork_tools, agent, settings)
    folder = find_model(checks, config.actor_rollout_ref.model.path)
    model = check_model(checks, folder, schemas, settings)
    checks.run("the model's attention", check_attention, model.config, config.actor_rollout_ref.model, _MODEL_SECTION)
    if folder is FAILED:
        checks.refuse(_MODEL)
    else:
        config.actor_rollout_ref.model.path = as_literal(str(folder))

    # The nodes of a cluster are asked whether they see the stored documents.
    tasks = _check_tasks(checks, config, store=checks.valid(DOCUMENT_DIR) and not (only_check and local))
    needs = ["contextpilot.grader", "contextpilot.judge"]
    checks.run("a grader for every answer", check_gradable, tasks or FAILED, settings, needs=needs)
    inputs = (tasks or FAILED, agent, model.renderer, settings.limits, config.data.max_prompt_length, not only_check)
    needs = ["contextpilot.limits", "data.max_prompt_length"]
    checks.run("the questions against the token limits", check_questions_fit, *inputs, needs=needs)

    if config.trainer.device == "cuda":
        if local:
            gpus = checks.run("the number of GPUs", check_gpus, config.trainer.n_gpus_per_node, needs=[GPUS])
            needs = ["contextpilot", "actor_rollout_ref", NODES, _BATCH]
            checks.run("the GPUs' memory", check_gpu_memory, config, needs=needs, after=[gpus, model.shape])
        heads = (model.shape, rollout.tensor_model_parallel_size, "TENSOR_MODEL_PARALLEL_SIZE")
        checks.run("tensor parallelism against the heads", check_heads, *heads, needs=[TENSOR_PARALLEL])
    if rollout.name == "vllm":
        checks.run("the vLLM package", check_vllm)

    if config.trainer.resume_mode == "resume_path" or checkpoints_in(Path(str(config.trainer.default_local_dir))):
        tasks_in_order = [_TRAIN_FILES, _BATCH, DOCUMENT_DIR, "data.train_max_samples", "data.seed", "data.shuffle"]
        needs = ["contextpilot", *tasks_in_order, _ACTOR, NODES, GPUS, "trainer.resume_mode"]
        checks.run("the checkpoint to resume from", check_resumable, config, needs=needs, after=[model.weights, agent])

    # Rows that could not be read may need the judge.
    judge = needs_judge(tasks, settings) or not checks.valid(_TRAIN_FILES, _VAL_FILES)
    keys = checks.run("the keys", Keys.from_environment)
    _check_services(checks, settings, keys, judge=judge and checks.valid("contextpilot.grader"), local=local)
    return Checked(settings, model.renderer, judge, keys, model.config)


def preflight_in_verl(checks: Checklist, config: DictConfig, checked: Checked, *, only_check: bool) -> None:
    """Run the checks that import verl and Ray."""
    plugin = check_with_verl(checks, config, [_ROLLOUT], needs=[_ACTOR, "actor_rollout_ref.ref", NODES, GPUS, _BATCH])
    if config.actor_rollout_ref.rollout.name == "vllm" and importlib.util.find_spec("vllm"):
        checks.run("the model against vLLM's", check_vllm_runs, checked.model_config)
    if only_check and not runs_locally(config):  # A launch looks at the cluster once it has joined.
        paths = [_MODEL, _TRAIN_FILES, _VAL_FILES, SAVE_DIR, MONITOR_DIR, DOCUMENT_DIR]
        needs = [*paths, NODES, GPUS, "contextpilot.training", f"{_ROLLOUT}.agent"]
        title = "the cluster's nodes, shared paths and services"
        checks.run(title, _check_cluster, config, checked, needs=needs, after=[plugin, checked.keys])


def _check_fork_tools(agent: Agent, settings: Settings) -> None:
    for name in settings.rollout.fork_tools or ():
        if name not in agent.tool_names:
            problem = f"contextpilot.rollout.fork_tools names '{name}', which the agent lacks."
            raise UserError(f"{problem} {choices(name, agent.tool_names)}")


def _check_cluster(config: DictConfig, checked: Checked) -> None:
    from contextpilot.training.cluster.placement import check_nodes
    from contextpilot.training.cluster.session import ray_session

    make_folders(config)
    with ray_session(config, local=False):  # Only to look at the cluster.
        check_nodes(config, checked.settings, checked.judge)


def _check_services(checks: Checklist, settings: Settings, keys: Keys, *, judge: bool, local: bool) -> None:
    """Send a small real request to each service in use. On a cluster, only the agent nodes need to reach them."""

    def probe(keys: Keys) -> None:
        refuse_any(asyncio.run(service_problems(settings, keys, judge=judge)))

    has_judge = settings.grader != "exact" and settings.judge.base_url and settings.judge.model
    services = {
        "search": ("the search server", settings.search.on_server),
        "judge": ("the judge", judge and has_judge),
        "compression": ("the compressor", settings.compression.backend != "extractive"),
        "embeddings": ("the embeddings endpoint", settings.embeddings.base_url),
    }
    for section, (name, _) in services.items():
        if not checks.valid(f"contextpilot.{section}"):
            checks.skip(name)  # Its defaults stand in, and they name no service.
    in_use = [name for name, used in services.values() if used]
    if local and in_use:
        checks.run(f"a request to {' and '.join(in_use)}", probe, keys)
    elif not checks.valid(NODES):
        checks.skip("the services")


def _check_tasks(checks: Checklist, config: DictConfig, *, store: bool) -> list[Task]:
    """Check every row of the training and validation files, and return the good ones."""
    data, trainer = config.data, config.trainer
    if checks.valid("trainer.test_freq") and not (trainer.val_before_train or trainer.test_freq > 0):
        data.val_files = data.train_files  # verl insists on a validation set, even one that it never uses.
    files = TaskFiles(checks, str(data.document_dir), store=store, columns=data.get("columns"))
    train_tasks = files.check(data.train_files, _TRAIN_FILES, data.train_max_samples)
    val_tasks = files.check(data.val_files, _VAL_FILES, data.val_max_samples)
    needs = [_TRAIN_FILES, _BATCH, "trainer.total_epochs", "trainer.total_training_steps", "trainer.save_freq"]
    checks.run("the tasks against the batch size", _settle_steps, config, len(train_tasks), needs=needs)
    return list(dict.fromkeys(train_tasks + val_tasks))


def _settle_steps(config: DictConfig, tasks: int) -> None:
    """Work out the last step, since verl saves and validates there only if it knows which that is."""
    trainer, batch = config.trainer, config.data.train_batch_size
    if tasks < batch:
        raise UserError(f"{config.data.train_files} gives {tasks} tasks, fewer than TRAIN_BATCH_SIZE ({batch}).")
    in_epochs = tasks // batch * trainer.total_epochs
    trainer.total_training_steps = min(in_epochs, trainer.total_training_steps or in_epochs)
    if trainer.save_freq <= 0:
        trainer.save_freq = trainer.total_training_steps
