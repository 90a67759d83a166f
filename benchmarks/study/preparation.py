"""The warm start, and the tasks: one set for training, one for tuning and one for the test."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.study.careless import make_warm_start
from benchmarks.study.commands import contextpilot
from benchmarks.study.design import AGENT, MANAGING, TASKS, WARM_ACCURACY, WARM_TASKS, Design
from benchmarks.study.playing import agent_of, solved
from contextpilot.agent.agent import Agent
from contextpilot.errors import UserError
from contextpilot.tasks.reader import stream_tasks
from contextpilot.tasks.selection import write_selection
from contextpilot.tasks.task import Task
from contextpilot.warmstart.demonstrations import demonstrate

_WARM_TRIES = 8


def warm_model(folder: Path) -> Path:
    return folder / "warm" / "sft" / "final"


def prepare(folder: Path, design: Design) -> None:
    """So small a model finds how to copy a word abruptly, and whether it has by the end can hang on rounding.

    So seeds are tried in turn, and each warm start that is out of range is set aside.
    """
    if (folder / "runs").exists():
        return  # They began from the warm start that is there, whatever it would score today.
    wanted = " to ".join(f"{share:.0%}" for share in WARM_ACCURACY)
    for seed in range(design.warm_seed, design.warm_seed + _WARM_TRIES):
        if (aside := folder / "warm" / f"out-of-range-{seed}").exists():
            continue
        if not warm_model(folder).is_dir():
            _warm_start(folder, design, seed)
        _choose_tasks(folder, design)
        accuracy = solved(warm_model(folder), folder / "tuning.parquet").count("1") / design.held_out_tasks
        print(f"The warm start of seed {seed} solves {accuracy:.0%} of the tuning tasks; {wanted} will do", flush=True)
        if WARM_ACCURACY[0] <= accuracy <= WARM_ACCURACY[1]:
            return
        warm_model(folder).parent.rename(aside)
    raise UserError(f"No warm start solved {wanted} of the tuning tasks. Try another --warm-seed, in another --folder.")


def _warm_start(folder: Path, design: Design, seed: int) -> None:
    if design.warm_start == "careless":
        make_warm_start(warm_model(folder), seed)
        return
    warm = _synthesize(folder / "warm", 0, "train", design.warm_pool, WARM_TASKS).parent
    arguments = ["sft", "recipe=quickstart", *AGENT, f"data.train_max_samples={design.warm_tasks}"]
    arguments.append(f"contextpilot.rollout.seed={seed}")
    contextpilot(arguments, warm / "sft.log", DATA_DIR=warm, SAVE_DIR=warm, MONITOR_DIR=warm / "monitor")


def _choose_tasks(folder: Path, design: Design) -> None:
    """Each set has a seed of its own. Tuning and test tasks come from the split that shares no fact with training."""
    sets = {"test": (3, "val", design.held_out_tasks), "tuning": (2, "val", design.held_out_tasks)}
    for name, (seed, split, count) in (sets | {"train": (1, "train", design.train_tasks)}).items():
        if not (chosen := folder / f"{name}.parquet").exists():
            source = _synthesize(folder / "candidates" / name, seed, split, 2 * count + 8, TASKS)
            ids = _needing_management(list(stream_tasks(source, source.parent / "documents")), warm_model(folder))
            if len(ids) < count:
                raise UserError(f"Only {len(ids)} of the tasks in {source} need the context managed, not {count}.")
            write_selection(source, ids[:count], chosen)


def _synthesize(folder: Path, seed: int, split: str, count: int, kinds: Sequence[str]) -> Path:
    sizes = {"train": 1, "val": 1} | {split: count}
    options = [f"contextpilot.synth.seed={seed}", *(f"contextpilot.synth.{s}_tasks={n}" for s, n in sizes.items())]
    contextpilot(["data", "synth", folder, *AGENT, *kinds, *options], folder / "synth.log")
    return folder / f"{split}.parquet"


def _needing_management(tasks: list[Task], model: Path) -> list[str]:
    """Those that the scripted teacher solves by notes and deletions alone, and cannot solve without them."""
    settings, agent, renderer = agent_of(model)
    others = tuple(name for name in agent.tool_names if name not in MANAGING)
    unaided = Agent(settings.agent.model_copy(update={"tools": others}))
    with_tools, without = (list(demonstrate(tasks, one, renderer, settings)) for one in (agent, unaided))
    needing = {
        tree.task_id for tree in with_tools if tree.nodes[-1].correct and not any(n.inserted for n in tree.nodes)
    }
    needing -= {tree.task_id for tree in without if tree.nodes[-1].correct}
    return [task.id for task in tasks if task.id in needing]
