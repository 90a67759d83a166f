"""Hydra's `--multirun`: a job for each combination of values, run in turn, each with folders of its own."""

import argparse
import contextlib
import hashlib
import itertools
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from hydra.core.override_parser.types import Quote, QuotedString, ValueType
from omegaconf import DictConfig, OmegaConf

from contextpilot.cli.options import print_settings
from contextpilot.errors import UserError
from contextpilot.files import expand_home
from contextpilot.settings.loading.compose import as_literal, parse_overrides, read_settings, resolved
from contextpilot.settings.loading.secrets import redact_argument
from contextpilot.stopping import owning_processes

Compose = Callable[[Sequence[str]], DictConfig]

# In this order, since the later ones follow the first two unless the user has set them.
_FOLDERS = (
    *("paths.save_dir", "paths.monitor_dir"),
    *("trainer.default_local_dir", "trainer.validation_data_dir", "trainer.rollout_data_dir"),
)
_MODEL = "actor_rollout_ref.model.path"
_LONGEST_NAME = 80
_INTERRUPT_SECONDS = 10


class SweepJob(NamedTuple):
    name: str
    overrides: list[str]


def run_sweep(arguments: argparse.Namespace, compose: Compose) -> int:
    """Run every job, even after one has failed, and return the first exit code that is not 0."""
    jobs = [with_job_folders(job, compose) for job in expand_sweep(arguments.overrides)]
    if arguments.cfg or arguments.resolve:
        for job in jobs:
            print(f"--- # {job.name}")
            print_settings(compose(job.overrides), arguments)
        return 0
    failures = {}
    for number, job in enumerate(jobs, start=1):
        print(f"Job {number} of {len(jobs)}: {job.name}", flush=True)
        code = _run_process([sys.executable, "-m", "contextpilot", arguments.command, *job.overrides])
        if code:
            failures[job.name] = code if code > 0 else 128 - code
    if failures:
        print(f"contextpilot: {len(failures)} of {len(jobs)} jobs failed: {'; '.join(failures)}.", file=sys.stderr)
    return next(iter(failures.values()), 0)


def expand_sweep(overrides: Sequence[str]) -> list[SweepJob]:
    """List the jobs. Each is named by its swept values, so it keeps its folders when the sweep grows."""
    choices, swept = [], []
    for override in parse_overrides(overrides):
        if not override.is_sweep_override():
            choices.append([str(override.input_line)])
            continue
        if override.value_type in (ValueType.INTERVAL_SWEEP, ValueType.GLOB_CHOICE_SWEEP):
            raise UserError(f"List the values of {override.key_or_group}, as in a,b or range(1,4).")
        values = dict.fromkeys(override.sweep_string_iterator())
        if not values:
            raise UserError(f"The sweep over {override.key_or_group} has no values.")
        swept.append(len(choices))
        choices.append([f"{override.get_key_element()}={value}" for value in values])
    return [SweepJob(_name([each[index] for index in swept]), list(each)) for each in itertools.product(*choices)]


def with_job_folders(job: SweepJob, compose: Compose) -> SweepJob:
    """Add overrides that put the job's files in subfolders of its name. Bad settings raise before any job runs."""
    config = compose(job.overrides)
    read_settings(config)
    shared = OmegaConf.create(as_literal(resolved(config)))
    pinned = {}
    for key in _FOLDERS:
        folder = OmegaConf.select(shared, key)
        if folder and OmegaConf.select(config, key) == folder:
            pinned[key] = str(Path(str(folder)) / job.name)
            OmegaConf.update(config, key, as_literal(pinned[key]))
    pinned["trainer.experiment_name"] = f"{shared.trainer.experiment_name}-{job.name}"
    # The default model is the warm start in SAVE_DIR. Jobs share it, unless the same sweep of `sft` made one for each.
    model = OmegaConf.select(config, _MODEL)
    if model and not expand_home(str(model)).exists():
        pinned[_MODEL] = str(OmegaConf.select(shared, _MODEL))
    quoted = [f"{key}={QuotedString(as_literal(text), Quote.single).with_quotes()}" for key, text in pinned.items()]
    return SweepJob(job.name, [*job.overrides, *quoted])


def _name(swept: Sequence[str]) -> str:
    """Make a folder's name, such as `lr=0.001,initial=4-1a2b3c`. The digest keeps jobs apart whose names look alike."""
    swept = sorted(swept)
    labels = [re.sub(r"^[^=]*[.+]", "", redact_argument(override)) for override in swept]
    readable = re.sub(r"[^\w.,=-]+", "_", ",".join(labels), flags=re.ASCII)[:_LONGEST_NAME]
    digest = hashlib.sha256(ascii(swept).encode()).hexdigest()[:6]
    return f"{readable or 'job'}-{digest}"


def _run_process(command: list[str]) -> int:
    """Run a job to its end. A stop signal ends it, and then the sweep."""
    with owning_processes() as signals:
        process = subprocess.Popen(command)
        try:
            return process.wait()
        except KeyboardInterrupt:
            # A terminal's Ctrl-C has reached the job too, and a second signal would cut its cleanup short.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_INTERRUPT_SECONDS if signals.received == signal.SIGINT else 0)
            process.terminate()
            process.wait()
            raise
