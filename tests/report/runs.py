"""A run's files, as the real episode loop and monitor write them, and a page's data read back."""

import base64
import json
import random
import re
import zlib
from pathlib import Path

import lxml.html

from contextpilot.cli.main import main
from contextpilot.report.metadata import write_metadata
from contextpilot.rollout.metrics import episode_metrics, summarize, tree_metrics
from contextpilot.training.monitor import Monitor, file_stem
from tests.support.episodes import TEXT, make_runner, make_settings, make_task, tight_limits
from tests.support.scripted import ScriptedPolicy, call, wander
from tests.support.tokenizers import FEW_TOOLS, renderer_for

MARKUP = '</script><!--<img src="https://example.invalid/x" onerror=document.title=1><marquee>\u2028$style 灯🦓'
EXPERIMENT = "first/try"


def with_markup(request):
    if len(request.messages) > 2 and random.Random(request.seed).random() < 0.3:
        chance = random.Random(request.seed + 1)
        edit = call("deleteContext", msg_id=chance.randrange(2, len(request.messages)))
        return MARKUP + chance.choice([edit, edit, call("finish", answer=MARKUP), call("<img src=x>")])
    return wander(request)


async def write_run(folder):
    """Three steps of one query, between two validations."""
    monitor, renderer = folder / "monitor", renderer_for()
    sections = {"limits": tight_limits(700, turns=10), "rollout": {"initial": 3, "row_budget": 24}}
    write_metadata(monitor, EXPERIMENT, make_settings(**sections), renderer.tokenizer.backend_tokenizer)
    task = make_task(folder, TEXT.replace("On day 2 ", f"{MARKUP} "))
    runner, policy = make_runner(**sections), ScriptedPolicy(renderer, with_markup)
    writer = Monitor(monitor, EXPERIMENT, FEW_TOOLS, make_settings(**sections).limits.turn_tokens)
    for step in range(4):
        name = f"{file_stem(EXPERIMENT, step)}_query_0000.json"
        if step:
            (tree := await runner.train(task, policy, step)).save(monitor / "trajectories" / name)
            metrics = episode_metrics([summarize(tree)], FEW_TOOLS) | tree_metrics([summarize(tree)])
            writer.record_step(step, {f"rollout/{key}": metrics[key] for key in metrics} | {"timing_s/step": 1})
        if step in (0, 3):
            (tree := await runner.evaluate(task, policy, step=step)).save(monitor / "validation_data" / name)
            writer.record_validation(step, [task], [summarize(tree)])


def tree_file(monitor, step):
    return monitor / "trajectories" / f"{file_stem(EXPERIMENT, step)}_query_0000.json"


def change(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


class Report:
    """Runs the command, on a path or a list of them. `report[name]` is a part of its page."""

    def __init__(self, path, folder, *flags):
        self.file = Path(folder, "report.html").absolute()
        assert (
            main(
                [
                    "view",
                    *map(str, path if isinstance(path, list) else [path]),
                    "--out",
                    str(self.file),
                    *map(str, flags),
                ]
            )
            == 0
        )
        scripts = lxml.html.parse(self.file).xpath("//script[@id]")
        self.parts = {each.get("id"): zlib.decompress(base64.b64decode(each.text)).decode() for each in scripts}
        self.index = self["index"]

    def __getitem__(self, name):
        return json.loads(self.parts[name])

    @property
    def damaged(self):
        """The files that the page names as damaged."""
        return sorted(re.search(r"\S+\.(jsonl?|csv|tokenizer)(, line \d+)?", each)[0] for each in self.index["damaged"])

    @property
    def trees(self):
        return [self[name] for name in self.parts if name.startswith("tree")]
