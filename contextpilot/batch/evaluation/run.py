"""`contextpilot eval`: the agent's trials, the baseline's if it is asked for, and the report on both."""

import asyncio
import logging
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from contextpilot.batch.checks import POLICY
from contextpilot.batch.evaluation.baseline import Baseline
from contextpilot.batch.evaluation.output import CSV, JSON, describe, save_report
from contextpilot.batch.evaluation.report import Report, build_report
from contextpilot.batch.filter import files
from contextpilot.batch.filter.run import UNDECIDED
from contextpilot.batch.results import BASELINE, RUN, SUMMARY, Results
from contextpilot.batch.resume import settings_for_folder
from contextpilot.batch.runner import run_trials
from contextpilot.batch.tally import Tally, write_summary
from contextpilot.checklist import FAILED, Checklist
from contextpilot.clients.keys import Keys
from contextpilot.errors import UserError
from contextpilot.files import expand_home
from contextpilot.identity import BASELINE_PROMPT, BASELINE_TOKENS, differences, digest
from contextpilot.locking import locked
from contextpilot.serving import policy_problems, policy_renderer
from contextpilot.serving.tokenizer import uses_chat
from contextpilot.settings import Settings
from contextpilot.tasks.task import Task

logger = logging.getLogger(__name__)


def run_evaluation(settings: Settings, checks: Checklist, *, only_check: bool = False) -> int:
    """Returns the exit code."""
    folder, rows = settings.batch.folder("eval"), dict[str, Task]()
    settings = settings_for_folder(folder, settings)
    source = checks.run("the task file", _source, settings, needs=["contextpilot.evaluation"])
    read = checks.run("every row", files.read_input, source, folder, rows)
    tasks, listed = list(rows.values()), settings.batch.instances_file
    if (chosen := checks.run("INSTANCES_FILE", files.choose_tasks, tasks, listed, after=[read])) is not FAILED:
        tasks = chosen
    baseline, needs = None, [*POLICY, "contextpilot.limits", "contextpilot.evaluation"]
    if settings.evaluation.baseline:
        baseline = checks.run("room in the baseline's prompt", _baseline, tasks, settings, needs=needs)
        if not uses_chat(settings):
            checks.run("the window for the baseline", _check_window, baseline, settings)

    run = _Evaluation(source, tasks, settings, folder)
    reports: list[Report] = []
    agent = run_trials(
        tasks,
        settings,
        folder,
        only_check=only_check,
        kind="evaluation",
        checks=checks,
        prepare=run.prepare,
        # The agent's figures are kept, whatever becomes of the baseline.
        reduce=lambda results: reports.append(run.finish(results)),
    )
    if baseline and agent:
        with locked(folder, "RESULTS_DIR"):
            reports.append(run.finish(agent, run.play_baseline(baseline)))
    elif baseline:
        run.play_baseline(baseline, only_check=True)
    return _announce(reports[-1], folder) if reports else 0


def plan_report(tasks: Sequence[Task], settings: Settings, folder: Path) -> Callable[[Results], int]:
    """For `score`. The baseline's trials are a results folder of their own, which is scored first."""

    def reduce(results: Results) -> int:
        if BASELINE_PROMPT in results.run.identity:
            _summarize(results, tasks, settings)
            print(f"Scored the baseline in {folder}. Score the agent's folder next, for the report on both.")
            return 0
        baseline = Results.open(folder / BASELINE) if (folder / BASELINE / RUN).is_file() else None
        if baseline:
            _check_comparable(results, baseline)
        elif settings.evaluation.baseline:
            logger.info("The report has no baseline, since %s does not hold its trials.", folder / BASELINE)
        return _announce(_report(results, baseline, tasks, settings), folder)

    return reduce


@dataclass(frozen=True)
class _Evaluation:
    source: Path
    tasks: Sequence[Task]
    settings: Settings
    folder: Path

    def prepare(self, pending: Sequence[Task]) -> None:
        # If this run is cut short, no earlier report may pass for its result.
        for name in (JSON, CSV):
            (self.folder / name).unlink(missing_ok=True)
        logger.info("Evaluating on %s", self.source)
        files.store_documents(self.source, self.folder, pending)

    def play_baseline(self, baseline: Baseline, *, only_check: bool = False) -> Results | None:
        logger.info("The baseline, with no tools and at most %d tokens a prompt:", baseline.prompt_tokens)
        return run_trials(
            self.tasks,
            _with_room_for(baseline, self.settings),
            self.folder / BASELINE,
            only_check=only_check,
            play=baseline.play,
            kind="evaluation",
            facts={BASELINE_PROMPT: digest(baseline.system_prompt), BASELINE_TOKENS: baseline.prompt_tokens},
            prepare=lambda pending: files.store_documents(self.source, self.folder, pending),
            reduce=lambda results: _summarize(results, self.tasks, self.settings),
        )

    def finish(self, agent: Results, baseline: Results | None = None) -> Report:
        shutil.rmtree(self.folder / files.DOCUMENTS, ignore_errors=True)
        return _report(agent, baseline, self.tasks, self.settings)


def _source(settings: Settings) -> Path:
    if not settings.evaluation.file:
        raise UserError("Name the tasks to evaluate on: `contextpilot eval FILE`, or set EVAL_FILE.")
    return expand_home(settings.evaluation.file)


def _baseline(tasks: Sequence[Task], settings: Settings) -> Baseline:
    baseline = Baseline.of(settings)
    baseline.check_room(tasks, policy_renderer(settings, []))
    return baseline


def _with_room_for(baseline: Baseline, settings: Settings) -> Settings:
    """The window that is served, or asked of a server, follows from the longest prompt."""
    longest = max(settings.limits.stop_tokens, baseline.prompt_tokens)
    return settings.model_copy(update={"limits": settings.limits.model_copy(update={"stop_tokens": longest})})


def _check_window(baseline: Baseline, settings: Settings) -> None:
    """Before the agent's trials, which may take hours. Problems that the agent has too are named by its own checks."""

    def problems(chosen: Settings) -> list[str]:
        return asyncio.run(policy_problems(chosen, Keys.from_environment(), policy_renderer(chosen, [])))

    if problems(_with_room_for(baseline, settings)) and not problems(settings):
        raise UserError(
            f"The policy's window is too small for the baseline's prompt of {baseline.prompt_tokens} tokens and its "
            "turn. Lower contextpilot.evaluation.baseline_tokens."
        )


def _check_comparable(agent: Results, baseline: Results) -> None:
    ours = {key: value for key, value in agent.run.identity.items() if not key.startswith("contextpilot.limits")}
    if changed := differences({key: baseline.run.identity.get(key) for key in ours}, ours):
        raise UserError(f"The baseline in {baseline.folder} is of another run. What differs: {'; '.join(changed)}.")


def _summarize(results: Results, tasks: Sequence[Task], settings: Settings) -> None:
    tallies = [Tally.of(results, task.id, settings.batch.trials) for task in tasks]
    try:
        write_summary(tallies, results.folder / SUMMARY)
    except OSError as error:
        raise UserError(f"Cannot write {results.folder / SUMMARY}: {error.strerror}.") from error


def _report(agent: Results, baseline: Results | None, tasks: Sequence[Task], settings: Settings) -> Report:
    _summarize(agent, tasks, settings)
    report = build_report(tasks, settings.batch.trials, agent, baseline)
    save_report(report, agent.folder)
    return report


def _announce(report: Report, folder: Path) -> int:
    lines, overall = describe(report), report.overall
    if unscored := overall.agent.unscored + (overall.baseline.unscored if overall.baseline else 0):
        lines += ["", f"Unscored trials, which are in no figure: {unscored}. Evaluate again to complete them."]
    if 2 * overall.agent.stop_reasons.get("turn_limit", 0) > overall.agent.scored:
        hint = "Under gating, a call out of order is refused: contextpilot.agent.gating=false offers every tool."
        lines += ["", f"Most trials ran out of turns. {hint}"]
    print("\n".join(["", *lines, "", f"=== inference done: results={folder} report={folder / JSON} ==="]))
    return UNDECIDED if unscored else 0
