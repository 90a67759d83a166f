"""verl's synchronous trainer, with our credit, a fixed number of optimizer steps, and episode-level validation."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
import transfer_queue as tq
from omegaconf import OmegaConf
from tensordict import TensorDict
from transfer_queue import KVBatchMeta
from verl.trainer.ppo.padding_utils import upsample_batch_to_divisible_size
from verl.utils.config import omega_conf_to_dataclass
from verl.utils.debug import marked_timer
from verl.utils.metric import reduce_metrics

from contextpilot.agent.agent import Agent
from contextpilot.rollout.metrics import episode_metrics, tree_metrics
from contextpilot.settings.loading.compose import read_settings
from contextpilot.training.checkpoints.resume import Resume
from contextpilot.training.checkpoints.trainer import ResumingTrainer
from contextpilot.training.monitor import Monitor
from contextpilot.training.ranks.batching import lay_out, policy_loss
from contextpilot.training.ranks.packing import PACKED, packs_rows, token_metrics
from contextpilot.training.worker import PARTITION


class Trainer(ResumingTrainer):
    def __init__(self, config: Any, resume: Resume | None, tokenizer: Any) -> None:
        super().__init__(config, resume, tokenizer)
        self._settings = read_settings(config)
        self._tool_names = Agent(self._settings.agent).tool_names
        self.monitor = Monitor(Path(config.paths.monitor_dir), config.trainer.experiment_name, self._tool_names)

    def on_init_end(self) -> None:
        super().on_init_end()
        actor = omega_conf_to_dataclass(self.config.actor_rollout_ref.actor)
        self.actor_rollout_wg.set_loss_fn(partial(policy_loss, config=actor))
        model = omega_conf_to_dataclass(self.config.actor_rollout_ref.model)
        self._packed = packs_rows(self.config, self._settings.scoring, model.hf_config)

    def prepare_step(self) -> dict[str, float]:
        with marked_timer("gen", self.timing_raw):
            metrics = super().prepare_step()
        queries = self.agent_loop_manager.latest
        figures = episode_metrics(queries, self._tool_names) | tree_metrics(queries)
        self.monitor.report_unscored(queries)
        self.tracker.add_samples("rollout", queries)
        metrics |= self.agent_loop_manager.service_metrics()
        return metrics | {f"rollout/{name}": value for name, value in figures.items()}

    def _step_once(self, metrics: dict[str, Any], timing_raw: dict[str, float], sample_batch_size: int) -> Any:
        if any(query.rows for query in self.agent_loop_manager.latest):
            return super()._step_once(metrics, timing_raw, sample_batch_size)
        # No episode was scored, and verl refuses an empty batch. The step passes with no update.
        self.on_sample_end()
        metrics["actor/optimizer_steps"] = 0
        prompts = tq.kv_list(PARTITION)[PARTITION]
        return KVBatchMeta(partition_id=PARTITION, keys=list(prompts), tags=list(prompts.values()))

    def _validate(self) -> dict[str, float]:
        tasks = self.val_dataset.tasks
        queries = self.agent_loop_manager.evaluate(tasks, self.global_steps)
        firsts = [(task, query.episodes[0]) for task, query in zip(tasks, queries, strict=True) if query.episodes]
        self._maybe_log_val_generations(
            [task.question for task, _ in firsts], [first.answer for _, first in firsts], [f.reward for _, f in firsts]
        )
        self.monitor.report_unscored(queries)
        self.tracker.add_samples("val", queries)
        usage = {f"val/{name}": value for name, value in self.agent_loop_manager.service_metrics().items()}
        return self.monitor.record_validation(self.global_steps, tasks, queries) | usage

    def _balance_batch(self, batch: Any, metrics: dict[str, Any]) -> Any:
        # Queries end in any order; sorted, the same seed gives the same update.
        batch.reorder(sorted(range(len(batch)), key=lambda row: batch.tags[row]["place"]))
        lengths = [tag["seq_len"] for tag in batch.tags]
        self._advantages = {key: tag["advantage"] for key, tag in zip(batch.keys, batch.tags, strict=True)}
        self._real_rows = batch.select_keys(list(batch.keys))
        actor = self.config.actor_rollout_ref.actor
        ranks = self.actor_rollout_wg.world_size // actor.ulysses_sequence_parallel_size
        # Unscored episodes can leave fewer rows than steps, and a step of padding alone has no loss.
        self._optimizer_steps = steps = min(self._settings.training.optimizer_steps, len(lengths))
        metrics |= token_metrics(batch.tags) | {"scoring/packed": float(self._packed)}
        order = lay_out(lengths, steps, ranks, [tag["shared"] for tag in batch.tags] if self._packed else None)
        batch = upsample_batch_to_divisible_size(batch, len(order), self.tokenizer.eos_token_id)
        batch.reorder(order)
        return batch

    def _compute_old_log_prob(self, batch: Any, metrics: dict[str, Any]) -> Any:
        return super()._compute_old_log_prob(self.on_its_path(batch), metrics)

    def _compute_ref_log_prob(self, batch: Any, metrics: dict[str, Any]) -> Any:
        return super()._compute_ref_log_prob(self.on_its_path(batch), metrics)

    def on_its_path(self, batch: Any) -> Any:
        """Each pass is told anew, since a write to the queue returns a batch without its extra information."""
        if self._packed:
            batch.extra_info[PACKED] = self._settings.scoring.logit_tokens
        return batch

    def _compute_advantage(self, batch: Any, metrics: dict[str, Any]) -> Any:
        """Replace verl's advantages by the trees' own. Its pass runs only for the rollout correction."""
        bypassed = OmegaConf.select(self.config, "algorithm.rollout_correction.bypass_mode")
        real_fields = [] if bypassed else super()._compute_advantage(self._real_rows, metrics).fields
        padding = [key for key in batch.keys if key not in self._advantages]
        if padding and "rollout_is_weights" in real_fields:
            _put(padding, {"rollout_is_weights": [torch.zeros(1)] * len(padding)})
        fields = ["response_mask", "old_log_probs", "rollout_log_probs"]
        data = tq.kv_batch_get(keys=batch.keys, partition_id=PARTITION, select_fields=fields)
        masks = data["response_mask"]
        if not bypassed:  # Otherwise one is a copy of the other.
            gaps = (data["old_log_probs"].values() - data["rollout_log_probs"].values()).abs() * masks.values()
            metrics["rollout/logprob_gap_max"] = gaps.max().item()
        by_row = masks.values().split(masks.offsets().diff().tolist())  # Many times faster than `unbind`.
        rows = [mask * self._advantages.get(key, 0.0) for key, mask in zip(batch.keys, by_row, strict=True)]
        return _put(batch.keys, {"advantages": rows, "returns": rows})

    def _update_actor(self, batch: Any, metrics: dict[str, Any]) -> Any:
        actor, steps = self.config.actor_rollout_ref.actor, self._optimizer_steps
        batch.extra_info.update(
            num_mini_batch=steps,
            # The loss's denominator: real rows only, and the same in each step, so that all rows weigh the same.
            global_batch_size=len(self._real_rows) / steps,
            epochs=actor.ppo_epochs,
            calculate_entropy=actor.calculate_entropy or actor.entropy_coeff != 0,
            temperature=self._settings.sampling.temperature,
        )
        reported = self.actor_rollout_wg.update_actor(self.on_its_path(batch))["metrics"]
        metrics["actor/optimizer_steps"] = len(reported["grad_norm"])
        metrics["perf/mfu/actor"] = reduce_metrics({"mfu": reported.pop("mfu")})["mfu"]
        for name, value in reduce_metrics(reported).items():
            metrics[name if name.startswith("actor/") else f"actor/{name}"] = value
        return batch

    def _compute_metrics(
        self, batch: Any, metrics: dict[str, Any], timing_raw: dict[str, float], global_steps: int, epoch: int
    ) -> None:
        if metrics["actor/optimizer_steps"]:
            super()._compute_metrics(self._real_rows, metrics, timing_raw, global_steps, epoch)
        else:
            metrics |= {f"timing_s/{phase}": seconds for phase, seconds in timing_raw.items()}
        self.monitor.record_step(global_steps, self.total_training_steps, metrics)


def _put(keys: list[str], fields: dict[str, list[torch.Tensor]]) -> Any:
    nested = {name: torch.nested.as_nested_tensor(rows, layout=torch.jagged) for name, rows in fields.items()}
    return tq.kv_batch_put(keys=keys, partition_id=PARTITION, fields=TensorDict(nested, batch_size=len(keys)))
