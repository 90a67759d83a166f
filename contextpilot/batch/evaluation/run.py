"""`contextpilot eval`: the agent's trials, those of the baselines that are asked for, and the report."""

import asyncio
import logging
from collections.abc import Mapping, Sequence

from contextpilot.batch.checks import POLICY
from contextpilot.batch.evaluation.baselines import BASELINES
from contextpilot.batch.evaluation.baselines.base import Baseline
from contextpilot.batch.evaluation.benchmarks import settings_by_benchmark, summarize
from contextpilot.batch.evaluation.output import describe, save_report
from contextpilot.batch.evaluation.report import Report, build_report
from contextpilot.batch.notices import closing_notices
from contextpilot.batch.outputs import BASELINE_FOLDERS, BENCHMARKS_CSV, REPORT_JSON, RUN, baseline_folders
from contextpilot.batch.results import Results
from contextpilot.batch.resume import settings_for_folder
from contextpilot.batch.runner import Batch, check_batch, played
from contextpilot.batch.tally import UNDECIDED, write_summary
from contextpilot.batch.task_file import TaskFile, check_tasks
from contextpilot.checklist import Checklist
from contextpilot.clients.keys import Keys
from contextpilot.errors import UserError
from contextpilot.identity import BASELINE_PROMPT, BASELINE_WINDOW, TOOL_DESCRIPTIONS, differences
from contextpilot.serving.checks import policy_problems
from contextpilot.serving.tokenizer import policy_renderer, uses_chat
from contextpilot.settings import Settings
from contextpilot.tasks.task import Task

logger = logging.getLogger(__name__)

_NO_FILE = "Name the tasks to evaluate on: `contextpilot eval FILE`, or set EVAL_FILE."


def run_evaluation(
    settings: Settings, checks: Checklist, *, only_check: bool = False, files: Sequence[str] = ()
) -> int:
    """Run the evaluation, and return its exit code. Several `files` take the place of the one in the settings."""
    folder = settings.batch.folder("eval")
    if not files and (folder / BENCHMARKS_CSV).exists() and not (folder / RUN).exists():
        raise UserError(
            f"{folder} holds an evaluation of several files. For one of them, set RESULTS_DIR to its folder in there."
        )
    benchmarks = settings_by_benchmark(files, settings) if files else {"": settings}
    checked = [_check(each, checks, only_check=only_check) for each in benchmarks.values()]
    if only_check:
        return 0

    batches, baselines = [batch for batch, _ in checked], checked[0][1]
    logger.info("Evaluating on %s", ", ".join(str(batch.source.path) for batch in batches))
    trials, compared = settings.batch.trials, [dict[str, Results]() for _ in batches]
    with played(batches) as agents:
        for batch, agent in zip(batches, agents, strict=True):
            write_summary(agent, batch.tasks, trials)
        for name, baseline in baselines.items():
            # The results so far are kept, whatever becomes of this baseline.
            for batch, agent, others in zip(batches, agents, compared, strict=True):
                save_report(build_report(batch.tasks, trials, agent, others), batch.folder)
            its_batches = [_baseline_batch(name, own[name], batch, only_check=False) for batch, own in checked]
            with played(its_batches, baseline.play) as its_results:
                for batch, results, others in zip(batches, its_results, compared, strict=True):
                    write_summary(results, batch.tasks, trials)
                    others[name] = results
        reports = [
            _report(agent, others, batch.tasks, batch.settings)
            for batch, agent, others in zip(batches, agents, compared, strict=True)
        ]
        if files:
            table = summarize(dict(zip(benchmarks, reports, strict=True)), folder)
            logger.info("\n%s", "\n".join(table))
    return _exit_code(*reports)


def _check(settings: Settings, checks: Checklist, *, only_check: bool) -> tuple[Batch, dict[str, Baseline]]:
    """Check one file's evaluation, and return the agent's batch with the baselines by name."""
    folder = settings.batch.folder("eval")
    settings = settings_for_folder(folder, settings)
    naming = (settings.evaluation.file, folder, _NO_FILE, settings.columns.named())
    source = checks.run("the task file", TaskFile.named, *naming, needs=["contextpilot.evaluation"])
    tasks = check_tasks(checks, source, settings.batch.instances_file)
    baselines = {
        name: _check_baseline(checks, name, tasks, settings) for name in settings.evaluation.chosen_baselines()
    }
    batch = check_batch(checks, "evaluation", source, tasks, settings, folder, only_check=only_check)
    if only_check:
        for name, baseline in baselines.items():
            _baseline_batch(name, baseline, batch, only_check=True)
    return batch, baselines


def report_stored(results: Results, tasks: Sequence[Task], settings: Settings) -> int:
    """For `score`: write the report, and return the exit code. Each baseline's folder is scored first, by itself."""
    folder = results.folder
    write_summary(results, tasks, settings.batch.trials)
    if results.run.identity.keys() & {BASELINE_PROMPT, BASELINE_WINDOW}:
        logger.info("Scored the baseline in %s. Score the agent's folder next, for the report on both.", folder)
        return 0
    baselines = {name: Results.open(path) for name, path in baseline_folders(folder).items()}
    for baseline in baselines.values():
        _check_comparable(results, baseline)
    for name in settings.evaluation.chosen_baselines():
        if name not in baselines:
            place = folder / BASELINE_FOLDERS[name]
            logger.info("The report has no baseline %s, since %s does not hold its trials.", name, place)
    return _exit_code(_report(results, baselines, tasks, settings))


def _check_baseline(checks: Checklist, name: str, tasks: Sequence[Task], settings: Settings) -> Baseline:
    def with_room(tasks: Sequence[Task]) -> Baseline:
        baseline = BASELINES[name](settings)
        baseline.check_room(tasks, policy_renderer(settings, []))
        return baseline

    needs = [*POLICY, "contextpilot.limits", "contextpilot.evaluation"]
    baseline: Baseline = checks.run(f"room in the baseline's prompt ({name})", with_room, tasks, needs=needs)
    if not uses_chat(settings):
        checks.run(f"the window for the baseline ({name})", _check_window, baseline, settings)
    return baseline


def _baseline_batch(name: str, baseline: Baseline, agent: Batch, *, only_check: bool) -> Batch:
    logger.info("The baseline %s, %s:", name, baseline.description)
    parts = (agent.source, agent.tasks, baseline.settings, agent.folder / BASELINE_FOLDERS[name])
    return check_batch(Checklist(), "evaluation", *parts, only_check=only_check, extra_identity=baseline.identity)


def _check_window(baseline: Baseline, settings: Settings) -> None:
    """Check the baseline's window before the agent's hours of trials. Shared problems are left to its checks."""

    def problems(chosen: Settings) -> list[str]:
        return asyncio.run(policy_problems(chosen, Keys.from_environment(), policy_renderer(chosen, [])))

    if problems(baseline.settings) and not problems(settings):
        raise UserError(
            f"The policy's window is too small for the baseline's prompt of {baseline.settings.limits.stop_tokens} "
            "tokens and its turn. Lower contextpilot.evaluation.baseline_tokens."
        )


def _check_comparable(agent: Results, baseline: Results) -> None:
    changed_by_baselines = ("contextpilot.limits", "contextpilot.agent.tools", TOOL_DESCRIPTIONS)
    ours = {key: value for key, value in agent.run.identity.items() if not key.startswith(changed_by_baselines)}
    changed = differences({key: baseline.run.identity.get(key) for key in ours}, ours)
    if changed:
        raise UserError(f"The baseline in {baseline.folder} is of another run. What differs: {'; '.join(changed)}.")


def _report(agent: Results, baselines: Mapping[str, Results], tasks: Sequence[Task], settings: Settings) -> Report:
    """Save and show the report."""
    folder, trials = agent.folder, settings.batch.trials
    report = build_report(tasks, trials, agent, baselines)
    save_report(report, folder)
    lines, overall = describe(report), report.overall
    if unscored := _unscored(report):
        lines += ["", f"Unscored trials, which are in no mean: {unscored}. Evaluating again retries them."]
    mostly_out_of_turns = 2 * overall.agent.stop_reasons.get("turn_limit", 0) > overall.agent.scored
    if mostly_out_of_turns and agent.run.identity.get("contextpilot.agent.gating"):
        hint = "Under gating, a call out of order is refused: contextpilot.agent.gating=false offers every tool."
        lines += ["", f"Most trials ran out of turns. {hint}"]
    lines += closing_notices(agent, tasks, trials)
    for name, baseline in baselines.items():
        if notices := closing_notices(baseline, tasks, trials):
            lines += ["", f"In the baseline {name}:", *notices]
    lines += ["", f"=== inference done: results={folder} report={folder / REPORT_JSON} ==="]
    logger.info("\n%s", "\n".join(lines))
    return report


def _unscored(report: Report) -> int:
    return report.overall.agent.unscored + sum(baseline.unscored for baseline in report.overall.baselines.values())


def _exit_code(*reports: Report) -> int:
    return UNDECIDED if any(map(_unscored, reports)) else 0
