"""Small monitor and results folders with exact contents, written through the product's own records."""

import json
from pathlib import Path

from contextpilot.batch.results import Results, Run
from contextpilot.batch.tally import write_summary
from contextpilot.batch.trial import Trial
from contextpilot.messages import Message
from contextpilot.rollout.tree import Failure, Tree, Turn
from contextpilot.tasks.task import DocumentRef, Task

REFUSED = Failure(service="policy", problem="the prompt is too long", refused=True)


def tree_of(task_id, *, solved=True, sizes=(100, 200), cleanups=(), rollouts=1, seed=0):
    """Each rollout has a turn for each size. Those in `cleanups` are forced, and `solved=None` is a refusal."""
    turns = [
        Turn(tokens_before=size, inserted=size in cleanups, output=(seed,), message=Message("assistant", f"At {size}"))
        for size in sizes
    ]
    if solved is None:
        turns.append(Turn(stop_reason="service_failure", failure=REFUSED))
    else:
        outcome = {"stop_reason": "finished", "answer": "B" if solved else "C", "correct": solved, "reward": 1 * solved}
        turns[-1] = turns[-1].model_copy(update=outcome)
    tree = Tree(task_id=task_id, question=f"What is the law of {task_id}?", truth="B")
    for _ in range(rollouts):
        tree = tree.with_episode(turns)
    return tree


def save_tree(monitor, step, tree, experiment="a", query=0):
    path = monitor / "trajectories" / f"{experiment}_step_{step:05}_query_{query:04}.json"
    tree.save(path)
    return path


def log_steps(monitor, metrics, experiment="a"):
    """`metrics` has each name's values from step 1 on. None leaves the metric out of that step."""
    with (monitor / "metrics.jsonl").open("a") as file:
        for step, values in enumerate(zip(*metrics.values(), strict=True), start=1):
            present = {name: value for name, value in zip(metrics, values, strict=True) if value is not None}
            record = {"format": "contextpilot.metrics/1", "experiment": experiment, "step": step}
            print(json.dumps(record | present), file=file)


def log_validations(monitor, accuracies, experiment="a"):
    (monitor / "valid_logs").mkdir(exist_ok=True)
    for step, accuracy in accuracies.items():
        record = {"format": "contextpilot.validation/1", "step": step, "accuracy": accuracy}
        (monitor / "valid_logs" / f"{experiment}_step_{step:05}.json").write_text(json.dumps(record))


def save_results(folder, verdicts, categories, kind="evaluation", lengths=None):
    """`verdicts` has each task's trials in turn: + is solved, - is not, and ! is refused."""
    trials = len(next(iter(verdicts.values())))
    document = DocumentRef("text", Path("unused"), "0")
    tasks = [
        Task(name, tree_of(name).question, document, "B", "", "", categories[name], other_answers=("b",))
        for name in verdicts
    ]
    results = Results(folder, Run(kind=kind, identity={}, settings={"contextpilot.batch.trials": trials}))
    results.record(tasks)
    for name, signs in verdicts.items():
        for number, sign in enumerate(signs):
            tree = tree_of(name, solved={"+": True, "-": False, "!": None}[sign], sizes=(100, 900, 300), cleanups=[900])
            tree = tree.model_copy(update={"document_tokens": lengths and lengths[name]})
            Trial.of(tree, number).save(results.path(name, number))
    write_summary(results, tasks, trials)
    return results
