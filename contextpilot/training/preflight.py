"""Everything that can be checked before Ray starts. It also settles the paths and the number of steps."""

import importlib.util
from pathlib import Path

from omegaconf import DictConfig

from contextpilot.agent.agent import Agent
from contextpilot.config.compose import as_literal, freeze
from contextpilot.errors import UserError
from contextpilot.grading.grader import check_gradable
from contextpilot.policy.loading import load_renderer, locate_model
from contextpilot.policy.renderer import Renderer
from contextpilot.settings import Settings
from contextpilot.training.inputs import check_gpus, check_questions_fit, check_window, load_tasks, settle_paths
from contextpilot.training.rules import check_train_rules


def preflight(config: DictConfig, settings: Settings, *, local: bool) -> Renderer:
    freeze(config)
    check_train_rules(config, settings)
    data, trainer = config.data, config.trainer
    agent = Agent(settings.agent)
    model = locate_model(str(config.actor_rollout_ref.model.path))
    config.actor_rollout_ref.model.path = as_literal(str(model))
    check_window(model, settings.limits)
    renderer = load_renderer(model, agent.tool_schemas, settings.template)
    settle_paths(config)

    if not (trainer.val_before_train or trainer.test_freq > 0):
        data.val_files = data.train_files  # verl insists on a validation set, even one that it never uses.
    train_tasks = load_tasks(data.train_files, data.document_dir, data.train_max_samples)
    tasks = train_tasks + load_tasks(data.val_files, data.document_dir, data.val_max_samples)
    check_gradable(tasks, settings.grader)
    check_questions_fit(tasks, agent, renderer, settings.limits, data.max_prompt_length)
    _settle_steps(config, len(train_tasks))

    if trainer.resume_mode == "resume_path" and not (Path(str(trainer.resume_from_path)) / "actor").is_dir():
        raise UserError(f"trainer.resume_from_path ({trainer.resume_from_path}) is not a global_step_N checkpoint.")
    if trainer.val_only and not trainer.val_before_train:
        raise UserError("trainer.val_only=true contradicts trainer.val_before_train (VAL_BEFORE_TRAIN) being false.")
    if trainer.device == "cuda":
        if local:
            check_gpus(trainer.n_gpus_per_node)
        if importlib.util.find_spec("vllm") is None:
            raise UserError("Training on GPUs needs vLLM: create the conda environment from agent_rl_env.yml.")
    return renderer


def _settle_steps(config: DictConfig, tasks: int) -> None:
    """verl saves and validates at the last step only if it knows which that is."""
    trainer, batch = config.trainer, config.data.train_batch_size
    if tasks < batch:
        raise UserError(f"{config.data.train_files} gives {tasks} tasks, fewer than TRAIN_BATCH_SIZE ({batch}).")
    in_epochs = tasks // batch * trainer.total_epochs
    trainer.total_training_steps = min(in_epochs, trainer.total_training_steps or in_epochs)
    if trainer.save_freq <= 0:
        trainer.save_freq = trainer.total_training_steps
