"""`contextpilot train` and `contextpilot sft`. Torch is imported only once there is something to train."""

import argparse
from typing import Any

from contextpilot.cli.options import add_settings_options, print_settings
from contextpilot.training.config import compose_sft, compose_train
from contextpilot.training.process import before_torch


def add_commands(commands: Any) -> None:
    for name, run, summary in (
        ("train", _train, "train with GRPO and branching rollouts"),
        ("sft", _sft, "warm-start a model on the scripted teacher's demonstrations"),
    ):
        parser = commands.add_parser(name, help=summary, description=summary)
        add_settings_options(parser)
        parser.set_defaults(run=run)


def _train(arguments: argparse.Namespace) -> None:
    config = compose_train(arguments.overrides)
    if arguments.cfg or arguments.resolve:
        print_settings(config, arguments)
        return
    before_torch()
    from contextpilot.training.rl import train

    train(config)


def _sft(arguments: argparse.Namespace) -> None:
    config = compose_sft(arguments.overrides)
    if arguments.cfg or arguments.resolve:
        print_settings(config, arguments)
        return
    before_torch()
    from contextpilot.training.sft import sft

    sft(config)
