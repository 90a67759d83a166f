"""`contextpilot train`, with the classes of `step_sides` in place of the plugin's."""

import sys
from pathlib import Path

from contextpilot.training.cluster.process import before_torch, prepare_process
from contextpilot.training.config import compose_train

_SIDES = "benchmarks.speed.step_sides"

if __name__ == "__main__":
    config = compose_train(
        [*sys.argv[1:], f"actor_rollout_ref.rollout.agent.agent_loop_manager_class={_SIDES}.Manager"]
    )
    before_torch()
    prepare_process("cpu", Path(config.paths.monitor_dir), local=True)

    # These load verl and Ray, which read the environment as they do.
    from benchmarks.speed.step_sides import SwitchingTrainer
    from contextpilot.training import fit
    from contextpilot.training.rl import train

    vars(fit)["Trainer"] = SwitchingTrainer
    fit.REPLICAS["embedded"] = f"{_SIDES}.Replica"
    train(config)
