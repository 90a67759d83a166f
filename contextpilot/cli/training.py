"""`contextpilot train`, `sft` and `export`. Torch is imported only once there is work for it."""

import argparse
from pathlib import Path
from typing import Any

from contextpilot.cli.extras import require_training_extra
from contextpilot.cli.options import add_settings_options, print_settings
from contextpilot.files import expand_home


def add_commands(commands: Any) -> None:
    for name, summary in (
        ("train", "train with GRPO and branching rollouts"),
        ("sft", "warm-start a model on generated tasks, or on another model's solved trials"),
    ):
        parser = commands.add_parser(name, help=summary, description=summary)
        add_settings_options(parser)
        parser.add_argument("--multirun", "-m", action="store_true", help="run a job for each value of key=a,b")
        parser.set_defaults(run=_train, command=name)

    summary = "turn a checkpoint into a model folder for from_pretrained and vLLM"
    parser = commands.add_parser("export", help=summary, description=summary)
    parser.add_argument("checkpoint", type=Path, help="a global_step_N folder, or SAVE_DIR for its latest")
    parser.add_argument("out", type=Path, help="a new folder")
    precisions = ("bfloat16", "float16", "float32")
    parser.add_argument("--dtype", choices=precisions, help="default: bfloat16 if trained on GPUs, else float32")
    parser.set_defaults(run=_export)


def _train(arguments: argparse.Namespace) -> int:
    """Run `train` or `sft`."""
    require_training_extra("Training", "verl")
    from contextpilot.training.cluster.process import before_torch
    from contextpilot.training.config import compose_sft, compose_train

    compose = compose_sft if arguments.command == "sft" else compose_train
    if arguments.multirun:
        from contextpilot.cli.sweep import run_sweep

        return run_sweep(arguments, compose)
    config = compose(arguments.overrides)
    if arguments.cfg or arguments.resolve:
        print_settings(config, arguments)
        return 0
    for override in arguments.overrides:
        if override.lstrip("+").startswith("hydra."):
            print(f"Warning: {override.partition('=')[0]} has no effect: use SAVE_DIR and MONITOR_DIR for folders.")
    require_training_extra("Training", "torch", "ray")
    before_torch()
    if arguments.command == "sft":
        from contextpilot.training.sft.run import sft

        sft(config)
    else:
        from contextpilot.training.rl import train

        train(config)
    return 0


def _export(arguments: argparse.Namespace) -> None:
    require_training_extra("Exporting", "torch")
    from contextpilot.training.checkpoints.export import export_checkpoint

    checkpoint, out = (expand_home(path).resolve() for path in (arguments.checkpoint, arguments.out))
    print(f"Exported {export_checkpoint(checkpoint, out, arguments.dtype)} to {out}")
