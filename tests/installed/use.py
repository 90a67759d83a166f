"""Uses an installed contextpilot as a user would. sh/check_install.sh runs a copy, far from the checkout.

python use.py light|train CONFIGS, in an empty folder; CONFIGS is the source's configs/.
"""

import csv
import importlib.util
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pyarrow.parquet as pq

import contextpilot
from contextpilot.files import CONFIG_DIR
from tests.support.asking import FACT, QUESTION, policy_server, reader
from tests.support.openai_server import tool_call


def command(*arguments, code=0, **variables):
    program = Path(sys.executable).with_name("contextpilot")
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run([program, *arguments], env=environment, capture_output=True, text=True, timeout=1200)
    assert done.returncode == code, f"{arguments} exited with {done.returncode}:\n{done.stdout}\n{done.stderr}"
    return done


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def check_package(configs):
    assert Path(contextpilot.__file__).is_relative_to(sys.prefix), contextpilot.__file__
    assert CONFIG_DIR.is_relative_to(sys.prefix) and files_in(CONFIG_DIR) == files_in(configs)


def light():
    assert not [name for name in ("torch", "ray", "verl") if importlib.util.find_spec(name)]
    started = time.monotonic()
    command("--help")
    print(f"--help took {time.monotonic() - started:.2f} s")
    for name in ("train", "sft"):
        assert "pip install 'contextpilot[train] @ " in command(name, code=2).stderr

    Path("log.html").write_text(f"<p>{FACT}</p>")
    rows = [[QUESTION, answer, FACT] for answer in ("Ottoline", "Nobody")] + [["Who, sometimes?", "Ottoline", FACT]]
    with Path("tasks.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["question", "answer", "document"], *rows])
    tries = iter(range(1000))

    def respond(request):
        is_wrong = request.turn == 2 and "sometimes" in request.question and next(tries) % 2
        return tool_call("finish", answer="A cat") if is_wrong else reader(request)

    with policy_server(respond):
        asked = command("ask", "log.html", QUESTION, "--json")
        assert json.loads(asked.stdout)["answer"] == "Ottoline" and sorted(os.listdir()) == ["log.html", "tasks.csv"]
        assert contextpilot.ask(QUESTION, text=FACT).answer == "Ottoline"
        paths = {"TRAIN_INDEX": "tasks.csv", "RESULTS_DIR": "results", "OUTPUT_INDEX": "selected.parquet"}
        filtered = command("filter", CONTEXTPILOT_GRADER="exact", **paths)
    assert pq.read_table("selected.parquet").num_rows == 1
    assert "sometimes" in str(pq.read_table("selected.parquet").to_pylist())
    viewed = command("view", "results", "--out", "report.html")
    assert "function resultsView" in Path("report.html").read_text(encoding="utf-8")
    for done in (asked, filtered, viewed):
        assert "torch" not in (done.stdout + done.stderr).lower(), done.stderr
    print("ask, filter and view work with no torch")


def train():
    one_step = {"TOTAL_TRAINING_STEPS": 1, "TRAIN_BATCH_SIZE": 2, "WANDB_MODE": "disabled"}
    sizes = ("contextpilot.synth.train_tasks=8", "contextpilot.synth.val_tasks=2")
    command("data", "synth", "runs/quickstart/tasks", "agent=tiny", *sizes)
    command("sft", "recipe=quickstart", **one_step)
    command("train", "recipe=quickstart", N_ROLLOUT=2, VAL_BEFORE_TRAIN="false", **one_step)
    run = Path("runs/quickstart")
    steps = [json.loads(line) for line in (run / "monitor" / "metrics.jsonl").read_text().splitlines()]
    assert any("actor/grad_norm" in step for step in steps), steps
    assert (run / "checkpoints" / "quickstart" / "final" / "model.safetensors").is_file()
    print("sft and train each take a step")


if __name__ == "__main__":
    check_package(Path(sys.argv[2]))
    {"light": light, "train": train}[sys.argv[1]]()
