"""`contextpilot train`, with the classes of `step_sides` in place of the plugin's."""

import sys
from pathlib import Path

from contextpilot.training.cluster.process import before_torch, prepare_process
from contextpilot.training.config import compose_train

if __name__ == "__main__":
    overrides = tuple(sys.argv[1:])
    config = compose_train(overrides)
    before_torch()
    prepare_process("cpu", Path(config.paths.monitor_dir), local=True)

    # These load verl and Ray, which read the environment as they do.
    from benchmarks.speed import step_sides
    from contextpilot.training import manager, trainer
    from contextpilot.training.rl import train

    step_sides.SwitchingTrainer.overrides = overrides
    vars(trainer)["Trainer"] = step_sides.SwitchingTrainer
    vars(manager)["AgentWorker"] = step_sides.Worker
    train(config)
