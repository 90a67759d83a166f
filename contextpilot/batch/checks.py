"""What a run of trials checks before it starts. Nothing here writes a file or launches a server."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from contextpilot.checklist import Checklist, refuse_any
from contextpilot.clients.keys import Keys
from contextpilot.files import check_writable
from contextpilot.grading.grader import needs_judge
from contextpilot.locking import LOCK, locked
from contextpilot.rendering.renderer import Renderer
from contextpilot.rollout.services import service_problems
from contextpilot.serving.checks import policy_problems
from contextpilot.settings import Settings
from contextpilot.tasks.task import Task

POLICY = ("contextpilot.policy", "contextpilot.serve", "contextpilot.template")
GRADER = ("contextpilot.grader", "contextpilot.judge")
_SERVICES = (*GRADER, "contextpilot.search", "contextpilot.compression", "contextpilot.embeddings")


def check_results_folder(folder: Path) -> None:
    check_writable(folder, "the results folder (RESULTS_DIR)")
    if (folder / LOCK).exists():
        with locked(folder, "RESULTS_DIR"):
            pass


def check_servers(checks: Checklist, tasks: Sequence[Task], settings: Settings, keys: Keys, renderer: Renderer) -> None:
    """A small real request to each server that the user names."""

    def policy(keys: Keys, renderer: Renderer) -> None:
        refuse_any(asyncio.run(policy_problems(settings, keys, renderer)))

    def services(keys: Keys) -> None:
        # Rows that could not be read may need the judge.
        refuse_any(asyncio.run(service_problems(settings, keys, judge=not tasks or needs_judge(tasks, settings))))

    checks.run("the policy", policy, keys, renderer, needs=POLICY)
    checks.run("the services in use", services, keys, needs=_SERVICES)
