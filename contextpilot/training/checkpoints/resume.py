"""Which checkpoint a run resumes from, and whether it can."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from omegaconf import DictConfig

from contextpilot.batch.tally import some_ids
from contextpilot.errors import UserError
from contextpilot.files import expand_home
from contextpilot.identity import TRAINING_TASKS, Identity, differences, tasks_read_better
from contextpilot.training.checkpoints.identity import continue_run, run_identity, training_tasks
from contextpilot.training.checkpoints.store import check_files, checkpoints_in, read_manifest, shard_files, step_of

logger = logging.getLogger(__name__)

_FILE_KINDS = {"model": "model", "optimizer": "optim", "extra": "extra_state"}


@dataclass(frozen=True)
class Resume:
    checkpoint: Path
    step: int
    contents: list[str]
    """The parts that were asked for and that the checkpoint has."""
    identity: Identity
    """This run's, as its later checkpoints record it."""
    changes: list[str]
    """What differs from the checkpoint's run."""
    read_better: Sequence[str] = ()
    """The ids of tasks whose rows are the same, and which this version reads better."""

    def announce(self) -> None:
        optimizer = (
            "The optimizer's state resumes too."
            if "optimizer" in self.contents
            else "The optimizer starts afresh: its state is kept only with "
            "CHECKPOINT_SAVE_CONTENTS=[model,optimizer,extra]."
        )
        logger.info("Resuming after step %d, from %s. %s", self.step, self.checkpoint, optimizer)
        if self.read_better:
            logger.warning(
                "Tasks that have changed, since this version reads their rows better: %s. "
                "The run goes on with their new text.",
                some_ids(self.read_better),
            )
        if self.changes:
            logger.warning("The checkpoint's run differs from this one in: %s.", "; ".join(self.changes))


def check_resumable(config: DictConfig) -> Resume | None:
    """Return what the run resumes from, or None if it starts from its model. Refuses another run's checkpoint."""
    trainer = config.trainer
    saved = checkpoints_in(Path(trainer.default_local_dir))
    checkpoint = {
        "auto": saved[max(saved)] if saved else None,
        "resume_path": expand_home(str(trainer.resume_from_path)).absolute(),
        "disable": None,
    }[trainer.resume_mode]
    resume = _inspect(checkpoint, config) if checkpoint else None
    if resume and resume.changes and trainer.resume_mode == "auto":
        raise UserError(
            f"{checkpoint} belongs to a run that differs from this one in: {'; '.join(resume.changes)}. "
            "Set another SAVE_DIR for a new run. To go on from it all the same, add "
            f"trainer.resume_mode=resume_path trainer.resume_from_path={checkpoint}"
        )
    if saved and not trainer.val_only and not (checkpoint and checkpoint.samefile(saved[max(saved)])):
        raise UserError(
            f"trainer.resume_mode={trainer.resume_mode} would replace {saved[max(saved)]}. "
            "Set another SAVE_DIR, or continue from it with trainer.resume_mode=auto."
        )
    return resume


def _inspect(checkpoint: Path, config: DictConfig) -> Resume:
    shards, step = checkpoint / "actor", step_of(checkpoint)
    if step is None or not shards.is_dir():
        raise UserError(f"The run would resume from {checkpoint}, which is not a global_step_N checkpoint of RL.")
    ranks = config.trainer.nnodes * config.trainer.n_gpus_per_node
    if (saved_ranks := len(shard_files(shards, "model"))) != ranks:
        raise UserError(
            f"{checkpoint} was saved by {saved_ranks} ranks, and this run has {ranks} (NNODES x GPUS_PER_NODE). "
            "Use as many, or start a new run from `contextpilot export` of it."
        )
    manifest = read_manifest(checkpoint)
    contents = []
    for part in config.actor_rollout_ref.actor.checkpoint.load_contents:
        files = shard_files(shards, _FILE_KINDS[part]) if part in _FILE_KINDS else []
        listed = manifest and any(f"actor/{path.name}" in manifest["files"] for path in files)
        if part == "model" or listed or any(path.exists() for path in files):
            check_files(checkpoint, files)
            contents.append(part)
    if manifest is None:
        return Resume(checkpoint, step, contents, run_identity(config), changes=[])
    identity = continue_run(config, manifest["run"])
    read_better = tasks_read_better(manifest["run"], training_tasks(config))
    changes = [key for key in differences(manifest["run"], identity) if not (read_better and key == TRAINING_TASKS)]
    return Resume(checkpoint, step, contents, identity, changes, read_better)
