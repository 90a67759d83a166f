"""What a run of trials checks before it starts. Nothing here writes a file or launches a server."""

import asyncio
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from contextpilot.agent.agent import Agent
from contextpilot.checklist import Checklist, refuse_any
from contextpilot.errors import UserError
from contextpilot.grading.grader import needs_judge
from contextpilot.locking import LOCK, locked
from contextpilot.policy.renderer import Renderer
from contextpilot.remote.keys import Keys
from contextpilot.rollout.services import service_problems
from contextpilot.serving import policy_problems
from contextpilot.settings import Limits, Settings
from contextpilot.tasks.faults import RowFaults
from contextpilot.tasks.task import Task

POLICY = ("contextpilot.policy", "contextpilot.serve", "contextpilot.template")
GRADER = ("contextpilot.grader", "contextpilot.judge")
_SERVICES = (*GRADER, "contextpilot.search", "contextpilot.compression", "contextpilot.embeddings")
_JOIN_TOKENS = 64


def check_writable(folder: Path, what: str) -> None:
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if os.path.lexists(path))
    try:
        # A real write, since permissions tell nothing of a full disk or of a network disk's own rules.
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as file:
            file.write(b"?")
    except OSError as error:
        raise UserError(f"Cannot write to {what} {folder}: {error.strerror}.") from error


def check_results_folder(folder: Path) -> None:
    check_writable(folder, "the results folder (RESULTS_DIR)")
    if (folder / LOCK).exists():
        with locked(folder, "RESULTS_DIR"):
            pass


def check_questions_fit(tasks: Sequence[Task], agent: Agent, renderer: Renderer, limits: Limits) -> None:
    def prompt_size(question: str) -> int:
        return len(renderer.render(agent.messages(agent.start(question))))

    most, frame = min(limits.stop_tokens, limits.context_tokens - 1), prompt_size("")
    advice = f"and a prompt may have {most}. Raise the limits or offer fewer tools."
    if frame >= most:
        raise UserError(f"The system prompt and the tool schemas take {frame} tokens before any question, {advice}")
    faults = RowFaults()
    for task in tasks:
        alone = renderer.codec.count(task.question)
        # Rendering costs the whole frame each time. A template may repeat or escape the question.
        if frame + 2 * alone + _JOIN_TOKENS > most and (size := prompt_size(task.question)) > most:
            problem = f"the question takes {size} tokens with the system prompt and the tool schemas ({alone} alone)"
            faults.add(f"{task.origin}: {problem}, {advice}", cause="size")
    refuse_any(faults.problems("Questions that are too long"))


def check_servers(checks: Checklist, tasks: Sequence[Task], settings: Settings, keys: Keys, renderer: Renderer) -> None:
    """A small real request to each server that the user names."""

    def policy(keys: Keys, renderer: Renderer) -> None:
        refuse_any(asyncio.run(policy_problems(settings, keys, renderer)))

    def services(keys: Keys) -> None:
        # Rows that could not be read may need the judge.
        refuse_any(asyncio.run(service_problems(settings, keys, judge=not tasks or needs_judge(tasks, settings))))

    checks.run("the policy", policy, keys, renderer, needs=POLICY)
    checks.run("the services in use", services, keys, needs=_SERVICES)
