"""What makes two trials comparable, so that a folder never mixes trials that are not."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from contextpilot.agent.agent import Agent
from contextpilot.batch.results import Results, Run
from contextpilot.checklist import refuse_any
from contextpilot.errors import UserError
from contextpilot.grading.grader import needs_judge
from contextpilot.serving import policy_identity
from contextpilot.settings import Settings
from contextpilot.settings.identity import EPISODE_KEYS, differences, digest, settings_identity
from contextpilot.settings.loading.secrets import redact
from contextpilot.settings.references import is_reference
from contextpilot.tasks.faults import RowFaults
from contextpilot.tasks.task import Task

_GRADING = ("contextpilot.grader", "contextpilot.judge.")
_PATHS = ("train_index", "output_index", "file")  # `score` may run in another folder.


def describe_run(kind: str, tasks: Sequence[Task], settings: Settings, agent: Agent, facts: Mapping[str, Any]) -> Run:
    identity = {
        **{f"the policy's {name}": value for name, value in policy_identity(settings).items()},
        **settings_identity(settings, {**EPISODE_KEYS, "rollout": {"seed"}}),
        # The shipped prompt and the descriptions of a user's own tools can change with no setting changing.
        "the system prompt": digest(agent.messages(agent.start(""))[0].content),
        "the tools' descriptions": digest(agent.tool_schemas),
        **facts,
    }
    return Run(kind=kind, identity=redact(identity) | grading(tasks, settings), settings=summed_up_with(kind, settings))


def grading(tasks: Sequence[Task], settings: Settings) -> dict[str, Any]:
    """A grader or a judge that no task needs is no part of a run. Every task needs a user's own grader."""
    own = {"contextpilot.grader (your own)": settings.grader if is_reference(settings.grader) else None}
    if not needs_judge(tasks, settings.model_copy(update={"grader": "auto"})):
        return own
    judge = {"judge": {"model", "prompt_file", "options"}} if needs_judge(tasks, settings) else {}
    return own | {"contextpilot.grader": settings.grader} | redact(settings_identity(settings, judge))


def without_grading(identity: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in identity.items() if not key.startswith(_GRADING)}


def summed_up_with(kind: str, settings: Settings) -> dict[str, Any]:
    sections = settings.model_dump(mode="json", include={"batch": {"trials"}, kind: True})
    return {
        f"contextpilot.{section}.{name}": os.path.abspath(os.path.expanduser(value))
        if value and name in _PATHS
        else value
        for section, values in redact(sections).items()
        for name, value in values.items()
    }


def run_differences(saved: Run, now: Run) -> list[str]:
    return differences({"the command": saved.kind} | saved.identity, {"the command": now.kind} | now.identity)


def task_differences(saved: Task, now: Task) -> list[str]:
    parts = {
        "question": saved.question == now.question,
        "answer": saved.answer == now.answer,
        "rubric": saved.rubric == now.rubric,
        "document": saved.document.digest == now.document.digest,
    }
    return [part for part, is_same in parts.items() if not is_same]


def continued(results: Results, run: Run, tasks: Iterable[Task], elsewhere: str) -> Run:
    """The record that the folder has once `run` joins it. `elsewhere` is how the user names another folder."""
    if changed := run_differences(results.run, run):
        # A first attempt that got no answer, as with a wrong model name, leaves nothing to protect.
        if not any(_has_work(results, task_id) for task_id in results.tasks):
            return run
        only_grading = all(change.startswith(_GRADING) for change in changed)
        regrade = " To grade its answers anew, use `contextpilot score --regrade --out FOLDER`." * only_grading
        raise UserError(
            f"{results.folder} holds the trials of another run. What differs: {'; '.join(changed)}. "
            f"Change that back, or set another {elsewhere}.{regrade}"
        )
    faults = RowFaults()
    for task in tasks:
        parts = task_differences(results.tasks.get(task.id, task), task)
        if parts and _has_work(results, task.id):
            faults.add(
                f"{task.origin}: the task {task.id!r} has changed since its trials ran. What differs: its "
                f"{' and '.join(parts)}. Delete {results.path(task.id, 0).parent} to run it anew, or set another "
                f"{elsewhere}.",
                cause=tuple(parts),
            )
    refuse_any(faults.problems("Tasks that have changed"))
    return run.model_copy(update={"identity": results.run.identity | run.identity})


def _has_work(results: Results, task_id: str) -> bool:
    return any(trial.completed or trial.answer is not None for trial in results.trials(task_id))
