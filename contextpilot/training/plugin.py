"""The `verl.plugins` entry point. verl loads it in every process of every run, so it acts only when asked to."""

import os

if os.environ.get("VERL_PLATFORM") == "cpu":
    import contextpilot.training.cpu.platform  # noqa: F401
