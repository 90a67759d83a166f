"""Runs verl's trainer in this process, so that its progress, its errors and Ctrl-C need no relay."""

from typing import Any

import transfer_queue as tq
from hydra.errors import InstantiationException
from omegaconf import DictConfig
from verl.trainer.ppo.utils import need_reference_policy
from verl.utils.config import omega_conf_to_dataclass, validate_config
from verl.utils.import_utils import load_class_from_fqn
from verl.workers.rollout.replica import RolloutReplicaRegistry

from contextpilot.errors import Problems, UserError
from contextpilot.settings.loading.compose import read_settings, resolved
from contextpilot.settings.loading.secrets import redact
from contextpilot.stopping import StopSignals
from contextpilot.training.checkpoints.resume import Resume
from contextpilot.training.cluster.placement import problems_on_nodes
from contextpilot.training.cluster.session import ray_session
from contextpilot.training.trainer import Trainer

# Much in verl depends on the name "vllm", so ours takes that name, in this process only.
REPLICAS = {
    "vllm": "contextpilot.training.servers.vllm_server.EntropyReplica",
    "embedded": "contextpilot.training.cpu.server.EmbeddedReplica",
}


def check_with_verl(config: DictConfig) -> None:
    try:
        validate_config(config, use_reference_policy=need_reference_policy(config), use_critic=False)
        omega_conf_to_dataclass(config.actor_rollout_ref.rollout)
    except (AssertionError, ValueError, InstantiationException) as error:
        raise UserError(f"verl refuses these settings: {' '.join(str(error).split())}") from error


def fit(
    config: DictConfig, resume: Resume | None, tokenizer: Any, signals: StopSignals, *, local: bool, judge: bool
) -> Trainer:
    rollout = config.actor_rollout_ref.rollout
    RolloutReplicaRegistry.register(rollout.name, lambda: load_class_from_fqn(REPLICAS[rollout.name]))
    config.transfer_queue.enable = True
    with ray_session(config, local=local):
        signals.catch()
        if not local and (problems := problems_on_nodes(config, read_settings(config), judge)):
            raise Problems(problems)
        # The trainer sends its settings to the tracker, and Ray's are the ones that can hold a key.
        config.ray_kwargs = redact(resolved(config.ray_kwargs))
        trainer, exit_code = Trainer(config, resume, tokenizer), 1
        tq.init(config.transfer_queue)
        try:
            trainer.init()
            manager_class = load_class_from_fqn(rollout.agent.agent_loop_manager_class)
            manager = manager_class.create(config=config, llm_client=trainer.get_llm_client())
            trainer.fit(manager)
            manager.close()
            exit_code = 0
        finally:
            if tracker := getattr(trainer, "logger", None):
                tracker.finish(exit_code=exit_code)
            tq.close()
    return trainer
