"""`contextpilot eval`: the agent's trials, the baseline's if it is asked for, and the report on both."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from contextpilot.batch.checks import POLICY
from contextpilot.batch.evaluation.baseline import Baseline
from contextpilot.batch.evaluation.output import describe, save_report
from contextpilot.batch.evaluation.report import build_report
from contextpilot.batch.notices import closing_notices
from contextpilot.batch.outputs import BASELINE, REPORT_JSON, RUN
from contextpilot.batch.results import Results
from contextpilot.batch.resume import settings_for_folder
from contextpilot.batch.runner import Batch, check_batch
from contextpilot.batch.tally import UNDECIDED, write_summary
from contextpilot.batch.task_file import TaskFile, check_tasks
from contextpilot.checklist import Checklist
from contextpilot.clients.keys import Keys
from contextpilot.errors import UserError
from contextpilot.identity import BASELINE_PROMPT, BASELINE_TOKENS, differences, digest
from contextpilot.serving.checks import policy_problems
from contextpilot.serving.tokenizer import policy_renderer, uses_chat
from contextpilot.settings import Settings
from contextpilot.tasks.task import Task

logger = logging.getLogger(__name__)

_NO_FILE = "Name the tasks to evaluate on: `contextpilot eval FILE`, or set EVAL_FILE."


def run_evaluation(settings: Settings, checks: Checklist, *, only_check: bool = False) -> int:
    """Run the evaluation, and return its exit code."""
    folder = settings.batch.folder("eval")
    settings = settings_for_folder(folder, settings)
    naming = (settings.evaluation.file, folder, _NO_FILE, settings.columns.named())
    source = checks.run("the task file", TaskFile.named, *naming, needs=["contextpilot.evaluation"])
    tasks = check_tasks(checks, source, settings.batch.instances_file)
    baseline = None
    if settings.evaluation.baseline:
        needs = [*POLICY, "contextpilot.limits", "contextpilot.evaluation"]
        baseline = checks.run("room in the baseline's prompt", _baseline, tasks, settings, needs=needs)
        if not uses_chat(settings):
            checks.run("the window for the baseline", _check_window, baseline, settings)
    batch = check_batch(checks, "evaluation", source, tasks, settings, folder, only_check=only_check)
    if only_check:
        if baseline:
            _baseline_batch(baseline, batch, only_check=True)
        return 0

    logger.info("Evaluating on %s", source.path)
    with batch.played() as agent:
        if not baseline:
            return _report(agent, None, tasks, settings)
        # The agent's results are kept, whatever becomes of the baseline.
        write_summary(agent, tasks, settings.batch.trials)
        save_report(build_report(tasks, settings.batch.trials, agent), folder)
        with _baseline_batch(baseline, batch, only_check=False).played(baseline.play) as results:
            write_summary(results, tasks, settings.batch.trials)
            return _report(agent, results, tasks, settings)


def plan_report(tasks: Sequence[Task], settings: Settings, folder: Path) -> Callable[[Results], int]:
    """For `score`: return what writes the report. The baseline's folder is scored first, by itself."""

    def reduce(results: Results) -> int:
        if BASELINE_PROMPT in results.run.identity:
            write_summary(results, tasks, settings.batch.trials)
            logger.info("Scored the baseline in %s. Score the agent's folder next, for the report on both.", folder)
            return 0
        baseline = Results.open(folder / BASELINE) if (folder / BASELINE / RUN).is_file() else None
        if baseline:
            _check_comparable(results, baseline)
        elif settings.evaluation.baseline:
            logger.info("The report has no baseline, since %s does not hold its trials.", folder / BASELINE)
        return _report(results, baseline, tasks, settings)

    return reduce


def _baseline(tasks: Sequence[Task], settings: Settings) -> Baseline:
    baseline = Baseline.of(settings)
    baseline.check_room(tasks, policy_renderer(settings, []))
    return baseline


def _baseline_batch(baseline: Baseline, agent: Batch, *, only_check: bool) -> Batch:
    logger.info("The baseline, with no tools and at most %d tokens a prompt:", baseline.prompt_tokens)
    identity = {BASELINE_PROMPT: digest(baseline.system_prompt), BASELINE_TOKENS: baseline.prompt_tokens}
    parts = (agent.source, agent.tasks, _with_room_for(baseline, agent.settings), agent.folder / BASELINE)
    return check_batch(Checklist(), "evaluation", *parts, only_check=only_check, extra_identity=identity)


def _with_room_for(baseline: Baseline, settings: Settings) -> Settings:
    """Raise the longest prompt to the baseline's, since the window that is served or asked for follows from it."""
    longest = max(settings.limits.stop_tokens, baseline.prompt_tokens)
    return settings.model_copy(update={"limits": settings.limits.model_copy(update={"stop_tokens": longest})})


def _check_window(baseline: Baseline, settings: Settings) -> None:
    """Check the baseline's window before the agent's hours of trials. Shared problems are left to its checks."""

    def problems(chosen: Settings) -> list[str]:
        return asyncio.run(policy_problems(chosen, Keys.from_environment(), policy_renderer(chosen, [])))

    if problems(_with_room_for(baseline, settings)) and not problems(settings):
        raise UserError(
            f"The policy's window is too small for the baseline's prompt of {baseline.prompt_tokens} tokens and its "
            "turn. Lower contextpilot.evaluation.baseline_tokens."
        )


def _check_comparable(agent: Results, baseline: Results) -> None:
    ours = {key: value for key, value in agent.run.identity.items() if not key.startswith("contextpilot.limits")}
    changed = differences({key: baseline.run.identity.get(key) for key in ours}, ours)
    if changed:
        raise UserError(f"The baseline in {baseline.folder} is of another run. What differs: {'; '.join(changed)}.")


def _report(agent: Results, baseline: Results | None, tasks: Sequence[Task], settings: Settings) -> int:
    """Save and show the report, and return the exit code."""
    folder, trials = agent.folder, settings.batch.trials
    write_summary(agent, tasks, trials)
    report = build_report(tasks, trials, agent, baseline)
    save_report(report, folder)
    lines, overall = describe(report), report.overall
    unscored = overall.agent.unscored + (overall.baseline.unscored if overall.baseline else 0)
    if unscored:
        lines += ["", f"Unscored trials, which are in no mean: {unscored}. Evaluating again retries them."]
    mostly_out_of_turns = 2 * overall.agent.stop_reasons.get("turn_limit", 0) > overall.agent.scored
    if mostly_out_of_turns and agent.run.identity.get("contextpilot.agent.gating"):
        hint = "Under gating, a call out of order is refused: contextpilot.agent.gating=false offers every tool."
        lines += ["", f"Most trials ran out of turns. {hint}"]
    lines += closing_notices(agent, tasks, trials)
    baseline_notices = closing_notices(baseline, tasks, trials) if baseline else []
    if baseline_notices:
        lines += ["", "In the baseline:", *baseline_notices]
    lines += ["", f"=== inference done: results={folder} report={folder / REPORT_JSON} ==="]
    logger.info("\n%s", "\n".join(lines))
    return UNDECIDED if unscored else 0
