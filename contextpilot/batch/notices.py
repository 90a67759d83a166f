"""What a run says beside its results: which tasks a server refused, and whether the set-up looks broken."""

from collections.abc import Sequence

from contextpilot.batch.results import Results, Run
from contextpilot.batch.trial import Trial
from contextpilot.identity import BASELINE_PROMPT, POLICY_API
from contextpilot.rollout.diagnosis import Symptom, diagnose, symptoms_of
from contextpilot.rollout.tree import Failure
from contextpilot.tasks.task import Task

_LISTED_TASKS = 50
_EARLY_TRIALS = 16


class EarlyDiagnosis:
    """Diagnoses the first trials to start. The first to end would mislead, since a broken episode is a short one."""

    def __init__(self, jobs: Sequence[tuple[Task, int]], run: Run) -> None:
        # A few trials, such as those that a rerun retries, say too little. The closing diagnosis covers them.
        first = jobs[:_EARLY_TRIALS] if len(jobs) >= _EARLY_TRIALS else ()
        self._symptoms: dict[tuple[str, int], Symptom | None] = {(task.id, number): None for task, number in first}
        self._run = run

    def add(self, trial: Trial) -> str | None:
        """Return the diagnosis once, as soon as most of those trials have shown a symptom."""
        job = (trial.instance_id, trial.trial_idx)
        if job not in self._symptoms or not trial.completed:
            return None
        (self._symptoms[job],) = symptoms_of(trial.tree)
        diagnosis = _diagnose(list(self._symptoms.values()), self._run)
        if diagnosis:
            self._symptoms.clear()
        return diagnosis


def closing_notices(results: Results, tasks: Sequence[Task], trials: int) -> list[str]:
    symptoms: list[Symptom | None] = []
    refusals: dict[str, Failure] = {}
    refused_trials = 0
    for task in tasks:
        for trial in results.trials(task.id, trials):
            symptoms += symptoms_of(trial.tree)
            if trial.error and trial.refused:
                refusals[task.id] = trial.error
                refused_trials += 1
    lines = _describe_refusals(refusals, len(tasks)) if refusals else []
    if refused_trials == len(tasks) * trials:
        lines.append("Every trial was refused, so nothing was measured. Check the server's window and content rules.")
    diagnosis = _diagnose(symptoms, results.run)
    return [*lines, diagnosis] if diagnosis else lines


def _diagnose(symptoms: Sequence[Symptom | None], run: Run) -> str | None:
    """Diagnose by the run's recorded settings, which `score` does not have otherwise."""
    turn_tokens, chat = run.identity["contextpilot.limits.turn_tokens"], run.identity[POLICY_API] == "chat"
    return diagnose(symptoms, turn_tokens=turn_tokens, chat=chat, tools=BASELINE_PROMPT not in run.identity)


def printable(text: str) -> str:
    """Escape what a terminal would obey in a server's or a user's text."""
    return text if text.isprintable() else repr(text)


def _describe_refusals(refusals: dict[str, Failure], tasks: int) -> list[str]:
    lines = [f"A server refused trials of {len(refusals)} of the {tasks} tasks, and is likely to do so again:"]
    for task_id, failure in list(refusals.items())[:_LISTED_TASKS]:
        lines.append(f"  {task_id!r}, by the {failure.service}: {printable(failure.problem)}")
    if len(refusals) > _LISTED_TASKS:
        lines.append(f"  and {len(refusals) - _LISTED_TASKS} more, whose trial files have the reason under `error`.")
    return lines
