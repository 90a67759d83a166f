"""verl's synchronous trainer, with our credit, a fixed number of optimizer steps, and episode-level validation."""

import logging
import math
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import ray
import transfer_queue as tq
from rich.console import Console
from transfer_queue import KVBatchMeta
from verl.utils.config import omega_conf_to_dataclass
from verl.utils.debug import marked_timer
from verl.utils.import_utils import load_class_from_fqn
from verl.utils.metric import reduce_metrics

from contextpilot.agent.agent import Agent
from contextpilot.rollout.metrics import episode_metrics, tree_metrics
from contextpilot.settings.loading.compose import read_settings
from contextpilot.training import patches
from contextpilot.training.checkpoints.resume import Resume
from contextpilot.training.checkpoints.trainer import ResumingTrainer
from contextpilot.training.config import bypasses_old_pass, limits_kl_to_uncredited
from contextpilot.training.console import StepProgress
from contextpilot.training.loss import GAP, policy_loss, token_advantages
from contextpilot.training.monitor import Monitor, describe_step
from contextpilot.training.ranks.packing import ALONE, PACKED, choose_savings, scoring_marks, token_metrics
from contextpilot.training.ranks.rank import Rank
from contextpilot.training.servers.sync_check import SyncCheck
from contextpilot.training.servers.weight_sync import WeightSync
from contextpilot.training.step_rows import StepRows, jagged
from contextpilot.training.worker import PARTITION

logger = logging.getLogger(__name__)


class Trainer(ResumingTrainer):
    """Trains with GRPO on the rows of branching rollouts. verl's `fit` calls these hooks, in this order.

    At the start:
      _init_resource_pool_mgr   chooses our `Rank` as verl's worker
      _load_checkpoint          resumes (in `ResumingTrainer`)
      on_init_end               sends the first weights to the rollout servers, and sets the loss
      on_train_begin            follows the first validation
    In each step:
      prepare_step              has `AgentManager` run the queries: rollouts, branches, rewards and credit
      _step_once                passes over a step that has no scored episode, and else goes on to:
        on_sample_end           samples for the sync check, and puts the servers to sleep
        _balance_batch          chooses each pass's rows, and deals them to the ranks and the optimizer steps
        _compute_old_log_prob   scores the sync check and the rows with the policy
        _compute_ref_log_prob   scores them with the reference model
        _compute_advantage      gives each token its segment's advantage, or its turn's
        _update_actor           takes the optimizer steps
      _save_checkpoint          if one is due (in `ResumingTrainer`)
      on_step_end               sends the new weights to the servers
      _validate                 if it is due; also before the first step
      _compute_metrics          records the step
    """

    def __init__(self, config: Any, resume: Resume | None, tokenizer: Any) -> None:
        super().__init__(config, resume, tokenizer)
        self._settings = read_settings(config)
        self._savings = choose_savings(config, self._settings.scoring)
        self._tool_names = Agent(self._settings.agent).tool_names
        folder, experiment = Path(config.paths.monitor_dir), config.trainer.experiment_name
        self.monitor = Monitor(folder, experiment, self._tool_names, self._settings.limits.turn_tokens)

    def run(self, console: Console) -> None:
        """Start the ranks, the rollout servers and the agent workers, and train to the last step."""
        rollout = self.config.actor_rollout_ref.rollout
        patches.use_our_replicas(rollout.name)
        model = self.config.actor_rollout_ref.model
        if model.lora_rank and not model.lora.merge and "dummy" in rollout.load_format:
            # Otherwise the first sync would send the frozen weights too, through a copy on the host for each rank.
            rollout.load_format = "safetensors"
        logger.info("Loading the model into the ranks and the rollout servers (%s)", rollout.name)
        try:
            self.init()
            manager_class = load_class_from_fqn(rollout.agent.agent_loop_manager_class)
            manager = manager_class.create(config=self.config, llm_client=self.get_llm_client())
            manager.history, manager.pool = self.history, self.train_dataset.tasks
            with StepProgress(console, self.total_training_steps, self.global_steps) as self._progress:
                self.fit(manager)
            manager.close()
        finally:
            if hasattr(self, "logger"):  # verl's tracker, which `fit` makes.
                self.logger.finish(exit_code=int(sys.exception() is not None))

    def _init_resource_pool_mgr(self) -> None:
        super()._init_resource_pool_mgr()
        (role,) = self.role_worker_mapping
        self.role_worker_mapping[role] = ray.remote(Rank)

    def on_init_end(self) -> None:
        ranks, timeout = self.actor_rollout_wg, self._settings.training.sync_timeout
        self._weight_sync = WeightSync(ranks, self.llm_server_manager.get_replicas(), timeout)
        self._weight_sync.send_weights(self.global_steps)
        model = omega_conf_to_dataclass(self.config.actor_rollout_ref.model)
        self._marks = scoring_marks(self.config, self._settings.scoring, model.hf_config)
        self._packed = PACKED in self._marks and ALONE not in self._marks
        text = self.tokenizer.encode(self.train_dataset.tasks[0].question)
        marks = {} if self._packed else self._marks
        self._sync_check = SyncCheck(self.config.actor_rollout_ref, ranks, self._weight_sync, text, marks)
        actor = omega_conf_to_dataclass(self.config.actor_rollout_ref.actor)
        ranks.set_loss_fn(partial(policy_loss, config=actor, kl_uncredited_only=limits_kl_to_uncredited(self.config)))

    def on_train_begin(self) -> None:
        super().on_train_begin()
        self._progress.restart_clock()

    def prepare_step(self) -> dict[str, float]:
        with marked_timer("gen", self.timing_raw):
            metrics = super().prepare_step()
        queries = self.agent_loop_manager.latest
        self.monitor.report_problems(queries)
        self.tracker.add_samples("rollout", queries)
        of_rollouts = episode_metrics(queries, self._tool_names) | tree_metrics(queries)
        metrics |= {f"rollout/{name}": value for name, value in of_rollouts.items()}
        metrics |= self.agent_loop_manager.service_metrics()
        prompt_tokens = metrics.get("services/policy/prompt_tokens")
        if prompt_tokens:
            metrics["rollout/prefix_cache_hit_rate"] = metrics["services/policy/cached_tokens"] / prompt_tokens
        return metrics

    def _step_once(self, metrics: dict[str, Any], timing_raw: dict[str, float], sample_batch_size: int) -> Any:
        if self.agent_loop_manager.rows:
            return super()._step_once(metrics, timing_raw, sample_batch_size)
        # verl refuses an empty batch.
        logger.warning("Step %d: no episode was scored, so the weights are unchanged", self.global_steps)
        self.on_sample_end()
        metrics["actor/optimizer_steps"] = 0
        prompts = tq.kv_list(PARTITION)[PARTITION]
        return KVBatchMeta(partition_id=PARTITION, keys=list(prompts), tags=list(prompts.values()))

    def on_sample_end(self) -> None:
        self._sync_check.sample(self.global_steps)
        self._weight_sync.sleep()
        if self.curr_step_profile:
            self._stop_rollout_profiling()

    def _balance_batch(self, batch: Any, metrics: dict[str, Any]) -> Any:
        metrics |= token_metrics(batch.tags) | {"scoring/packed": float(self._packed)}
        ranks = self.actor_rollout_wg.world_size // self.config.actor_rollout_ref.actor.ulysses_sequence_parallel_size
        steps, pad_id = self._settings.training.optimizer_steps, self.tokenizer.eos_token_id
        self._rows = rows = StepRows(batch, self._savings, steps, ranks, pad_id, packed=self._packed)
        metrics["scoring/update_share"] = len(rows.plan.update) / len(rows.real)
        # verl hands this from hook to hook, and clears it from the queue when the step ends.
        return rows.all

    def _compute_old_log_prob(self, batch: Any, metrics: dict[str, Any]) -> Any:
        metrics["rollout/sync_gap"] = self._sync_check.measure(self.global_steps)
        rows = self._rows
        if rows.plan.old:
            super()._compute_old_log_prob(self.forward_batch(rows.for_old, "rollout"), metrics)
        rows.fill_unscored("old_log_probs", rows.for_old if rows.plan.old else ())
        return batch

    def _compute_ref_log_prob(self, batch: Any, metrics: dict[str, Any]) -> Any:
        rows = self._rows
        super()._compute_ref_log_prob(self.forward_batch(rows.for_reference, "ref"), metrics)
        rows.fill_unscored("ref_log_prob", rows.for_reference)
        return batch

    def _compute_advantage(self, batch: Any, metrics: dict[str, Any]) -> Any:
        rows = self._rows
        if rows.plan.old and not bypasses_old_pass(self.config):
            # verl's own pass runs only for its rollout correction. Its advantages are replaced below.
            corrected = super()._compute_advantage(rows.batch(rows.plan.old), metrics)
            if "rollout_is_weights" in corrected.fields:
                rows.fill_unscored("rollout_is_weights", rows.plan.old)

        every_row = range(len(batch))
        masks = rows.get(every_row, "response_mask")["response_mask"]
        by_row = masks.values().split(masks.offsets().diff().tolist())  # Many times faster than `unbind`.
        advantages = jagged(list(map(token_advantages, by_row, batch.tags)))
        rows.put(every_row, {"advantages": advantages, "returns": advantages})
        return batch

    def _update_actor(self, batch: Any, metrics: dict[str, Any]) -> Any:
        rows, actor = self._rows, self.config.actor_rollout_ref.actor
        rows.put(rows.for_update, rows.plan.loss_fields(rows.for_update))
        # With plain logits, the entropy would take one more copy of them.
        is_entropy_cheap = PACKED in self._marks or self.config.actor_rollout_ref.model.use_fused_kernels
        for_update = rows.batch(
            rows.for_update,
            num_mini_batch=rows.optimizer_steps,
            # The loss's denominator: real rows only, and the same in each step, so that all rows weigh the same.
            global_batch_size=len(rows.real) / rows.optimizer_steps,
            tokens_per_step=max(1, rows.plan.update_tokens) / rows.optimizer_steps,
            epochs=actor.ppo_epochs,
            calculate_entropy=is_entropy_cheap or actor.calculate_entropy or actor.entropy_coeff != 0,
            temperature=self._settings.sampling.temperature,
            **self._marks,
        )
        reported = self.actor_rollout_wg.update_actor(for_update)["metrics"]
        gap = max(reported.pop(GAP))
        if rows.plan.on_old_weights and not bypasses_old_pass(self.config):
            metrics[GAP] = gap
        if not rows.plan.update:
            reported.pop("actor/entropy", None)
        metrics["actor/optimizer_steps"] = len(reported["grad_norm"])
        metrics["perf/mfu/actor"] = reduce_metrics({"mfu": reported.pop("mfu")})["mfu"]
        for name, value in reduce_metrics(reported).items():
            metrics[name if name.startswith("actor/") else f"actor/{name}"] = value
        if not math.isfinite(metrics["actor/grad_norm"]):
            logger.warning(
                "Step %d: a gradient is not finite, so its update was skipped. If it repeats, lower the learning rate.",
                self.global_steps,
            )
        return batch

    def on_step_end(self) -> None:
        with marked_timer("update_weights", self.timing_raw):
            self._weight_sync.send_weights(self.global_steps)

    def _validate(self) -> dict[str, float]:
        tasks = self.val_dataset.tasks
        queries = self.agent_loop_manager.evaluate(tasks, self.global_steps)
        firsts = [(task, query.episodes[0]) for task, query in zip(tasks, queries, strict=True) if query.episodes]
        self._maybe_log_val_generations(
            [task.question for task, _ in firsts],
            [episode.answer for _, episode in firsts],
            [episode.reward for _, episode in firsts],
        )
        self.monitor.report_problems(queries)
        self.tracker.add_samples("val", queries)
        usage = {f"val/{name}": value for name, value in self.agent_loop_manager.service_metrics().items()}
        return self.monitor.record_validation(self.global_steps, tasks, queries) | usage

    def _compute_metrics(
        self, batch: Any, metrics: dict[str, Any], timing_raw: dict[str, float], global_steps: int, epoch: int
    ) -> None:
        if metrics["actor/optimizer_steps"]:
            super()._compute_metrics(self._rows.batch(self._rows.real), metrics, timing_raw, global_steps, epoch)
        else:
            metrics |= {f"timing_s/{phase}": seconds for phase, seconds in timing_raw.items()}
        self.monitor.record_step(global_steps, metrics)
        self._progress.advance(describe_step(metrics))

    def forward_batch(self, rows: Sequence[int], role: str) -> Any:
        """Make the batch of a pass for log-probs. `role` is the section of verl's config that has its token budget."""
        batch, roles = self._rows.batch(rows, **self._marks), self.config.actor_rollout_ref
        update_budget = roles.actor.ppo_max_token_len_per_gpu
        if self._packed and roles[role].log_prob_max_token_len_per_gpu == update_budget:  # Else the user has set it.
            # Such a pass keeps no activations, and larger packs repeat fewer prefixes.
            batch.extra_info["max_token_len_per_gpu"] = self._settings.scoring.forward_multiple * update_budget
        return batch
