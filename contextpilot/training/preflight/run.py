"""The checks of `contextpilot train`, none of which starts Ray. They also settle the paths and the number of steps."""

from dataclasses import dataclass
from pathlib import Path

from hydra.errors import InstantiationException
from omegaconf import DictConfig

from contextpilot.checklist import FAILED, Checklist, refuse_any
from contextpilot.clients.keys import Keys
from contextpilot.errors import UserError
from contextpilot.grading.grader import check_gradable, needs_judge
from contextpilot.rendering.renderer import Renderer
from contextpilot.rollout.branching import import_strategy
from contextpilot.rollout.credit import import_credit_rule
from contextpilot.rollout.fitting import check_questions_fit
from contextpilot.settings import Settings
from contextpilot.settings.loading.compose import as_literal
from contextpilot.settings.references import is_reference
from contextpilot.tasks.task import Task
from contextpilot.training.checkpoints.resume import check_resumable
from contextpilot.training.checkpoints.store import checkpoints_in
from contextpilot.training.cluster.process import check_plugin_loaded
from contextpilot.training.inputs import TaskFiles
from contextpilot.training.preflight.folders import DOCUMENT_DIR, MONITOR_DIR, SAVE_DIR, check_folders, make_folders
from contextpilot.training.preflight.model import check_agent, check_model, find_model
from contextpilot.training.preflight.rules import check_train_rules
from contextpilot.training.preflight.services import check_services
from contextpilot.training.preflight.settings import settle_settings
from contextpilot.training.preflight.topology import (
    GPUS,
    NODES,
    TENSOR_PARALLEL,
    check_gpus,
    check_heads,
    check_vllm,
    runs_locally,
)

_TRAIN_FILES, _VAL_FILES, _BATCH = "data.train_files", "data.val_files", "data.train_batch_size"
_MODEL = "actor_rollout_ref.model.path"
_JUDGE = ("contextpilot.grader", "contextpilot.judge")
_RUN_IDENTITY = (
    "contextpilot",
    *(_TRAIN_FILES, "data.train_max_samples", _BATCH, NODES, GPUS, "trainer.resume_mode", "actor_rollout_ref.actor"),
)


@dataclass(frozen=True)
class Checked:
    """Usable only if the checks found no problem."""

    settings: Settings
    renderer: Renderer
    judge: bool
    """Whether any task needs the judge."""
    keys: Keys


def preflight(checks: Checklist, config: DictConfig, *, only_check: bool) -> Checked:
    """The part that needs neither verl nor Ray."""
    settings = settle_settings(checks, config)
    local, data = runs_locally(config), config.data
    check_train_rules(config, settings, checks)
    if is_reference(settings.rollout.branching):
        checks.run("your branching strategy", import_strategy, settings.rollout.branching)
    if is_reference(settings.rollout.credit):
        checks.run("your credit rule", import_credit_rule, settings.rollout.credit)
    check_folders(checks, config)
    agent, schemas = check_agent(checks, settings)
    model = check_model(checks, find_model(checks, config.actor_rollout_ref.model.path), schemas, settings)
    if model.folder is FAILED:
        checks.refuse(_MODEL)
    else:
        config.actor_rollout_ref.model.path = as_literal(str(model.folder))

    # The nodes of a cluster are asked whether they see the stored documents.
    tasks = _check_tasks(checks, config, store=checks.valid(DOCUMENT_DIR) and not (only_check and local))
    checks.run("a grader for every answer", check_gradable, tasks or FAILED, settings, needs=_JUDGE)
    checks.run(
        "the questions against the token limits",
        check_questions_fit,
        *(tasks or FAILED, agent, model.renderer, settings.limits, data.max_prompt_length, not only_check),
        needs=["contextpilot.limits", "data.max_prompt_length"],
    )
    if config.trainer.device == "cuda":
        if local:
            checks.run("the number of GPUs", check_gpus, config.trainer.n_gpus_per_node, needs=[GPUS])
        size = config.actor_rollout_ref.rollout.tensor_model_parallel_size
        checks.run("tensor parallelism against the heads", check_heads, model.shape, size, needs=[TENSOR_PARALLEL])
    if config.actor_rollout_ref.rollout.name == "vllm":
        checks.run("the vLLM package", check_vllm)
    if config.trainer.resume_mode == "resume_path" or checkpoints_in(Path(str(config.trainer.default_local_dir))):
        checks.run(
            "the checkpoint to resume from", check_resumable, config, needs=_RUN_IDENTITY, after=[model.weights, agent]
        )

    # Rows that could not be read may need the judge.
    judge = needs_judge(tasks, settings) or not checks.valid(_TRAIN_FILES, _VAL_FILES)
    keys = check_services(checks, settings, judge=judge, from_here=local)
    return Checked(settings, model.renderer, judge, keys)


def preflight_in_verl(checks: Checklist, config: DictConfig, checked: Checked, *, only_check: bool) -> None:
    """The part that imports verl and Ray, which read the environment as they load: `prepare_process` comes first."""
    plugin = checks.run("verl's loading of the plugin", check_plugin_loaded, config.trainer.device)
    needs = [f"actor_rollout_ref.{part}" for part in ("actor", "ref", "rollout")] + [NODES, GPUS, _BATCH]
    checks.run("verl's own validation", _check_with_verl, config, needs=needs, after=[plugin])
    if only_check and not runs_locally(config):  # A launch looks at the cluster once it has joined.
        needs = [_MODEL, _TRAIN_FILES, _VAL_FILES, NODES, GPUS, SAVE_DIR, MONITOR_DIR, DOCUMENT_DIR]
        needs += ["contextpilot.training", "actor_rollout_ref.rollout.agent"]
        checks.run(
            "the cluster's nodes, shared paths and services",
            _check_cluster,
            config,
            checked,
            needs=needs,
            after=[plugin, checked.keys],
        )


def _check_with_verl(config: DictConfig) -> None:
    from verl.trainer.ppo.utils import need_reference_policy
    from verl.utils.config import omega_conf_to_dataclass, validate_config

    try:
        validate_config(config, use_reference_policy=need_reference_policy(config), use_critic=False)
        omega_conf_to_dataclass(config.actor_rollout_ref.rollout)
    except (AssertionError, ValueError, InstantiationException) as error:
        raise UserError(f"verl refuses these settings: {' '.join(str(error).split())}") from error


def _check_cluster(config: DictConfig, checked: Checked) -> None:
    from contextpilot.training.cluster.placement import cluster_problems

    make_folders(config)
    refuse_any(cluster_problems(config, checked.settings, checked.judge))


def _check_tasks(checks: Checklist, config: DictConfig, *, store: bool) -> list[Task]:
    """The good rows of both sets."""
    data, trainer = config.data, config.trainer
    if checks.valid("trainer.test_freq") and not (trainer.val_before_train or trainer.test_freq > 0):
        data.val_files = data.train_files  # verl insists on a validation set, even one that it never uses.
    files = TaskFiles(checks, str(data.document_dir), store=store)
    train_tasks = files.check(data.train_files, _TRAIN_FILES, data.train_max_samples)
    val_tasks = files.check(data.val_files, _VAL_FILES, data.val_max_samples)
    needs = [_TRAIN_FILES, _BATCH, "trainer.total_epochs", "trainer.total_training_steps", "trainer.save_freq"]
    checks.run("the tasks against the batch size", _settle_steps, config, len(train_tasks), needs=needs)
    return list(dict.fromkeys(train_tasks + val_tasks))


def _settle_steps(config: DictConfig, tasks: int) -> None:
    """verl saves and validates at the last step only if it knows which that is."""
    trainer, batch = config.trainer, config.data.train_batch_size
    if tasks < batch:
        raise UserError(f"{config.data.train_files} gives {tasks} tasks, fewer than TRAIN_BATCH_SIZE ({batch}).")
    in_epochs = tasks // batch * trainer.total_epochs
    trainer.total_training_steps = min(in_epochs, trainer.total_training_steps or in_epochs)
    if trainer.save_freq <= 0:
        trainer.save_freq = trainer.total_training_steps
