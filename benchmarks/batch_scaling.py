"""How the filter's time and memory grow with its input, and its turns a second against an instant server.

Each run is `contextpilot filter` in a new process, timed from after its imports. The server has a process of its own.
"""

import argparse
import contextlib
import io
import json
import multiprocessing
import os
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download

TURNS: tuple[tuple[str, dict[str, Any]], ...] = (
    ("buildIndex", {}),
    ("searchEngine", {"keyword": "lantern"}),
    ("readChunk", {"chunk_id": 0}),
    ("note", {"key": "keeper", "summary": "Who keeps the lantern", "content": "The text names B."}),
    ("finish", {"answer": "B"}),
)
TRIALS, SHORT = 4, 2000
WORDS = "the keeper of a lantern counted seven ships near old harbour while rain fell on stone bridge and tower"


class InstantPolicy(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        name, arguments = TURNS[sum(message["role"] == "assistant" for message in request["messages"])]
        if name == "finish" and request["seed"] % 2:
            arguments = {"answer": "C"}
        call = {"id": "call", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
        body = json.dumps({"choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}]}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256


@contextlib.contextmanager
def instant_server() -> Iterator[str]:
    with Server(("127.0.0.1", 0), InstantPolicy) as server:
        process = multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True)
        process.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            process.terminate()
            process.join()


def write_tasks(path: Path, count: int, size: int) -> None:
    """Each task has a document of its own."""
    chance = random.Random(0)
    sentences = [" ".join(chance.choices(WORDS.split(), k=12)).capitalize() + ". " for _ in range(999)] + ["\n\n"] * 99
    with path.open("w") as file:
        for number in range(count):
            text = f"Book {number}. " + "".join(chance.choices(sentences, k=size // 40))
            row = {"prompt": [{"role": "user", "content": "Who keeps the lantern?"}], "document_content": text[:size]}
            print(json.dumps(row | {"reward_model": {"ground_truth": "B"}}), file=file)


def run_filter(variables: dict[str, str]) -> dict[str, float]:
    """As on the base install: torch would add so much memory that no growth could show."""
    sys.modules["torch"] = None  # type: ignore[assignment]
    os.environ["TRANSFORMERS_VERBOSITY"] = "error"
    from transformers import AutoTokenizer

    import contextpilot.batch.filter  # noqa: F401
    from contextpilot.batch.results import read_trials
    from contextpilot.cli.main import main
    from contextpilot.clients.keys import KEY_VARIABLES
    from contextpilot.settings.loading.environment import FILTER

    for name in (*FILTER, *KEY_VARIABLES, "PREFLIGHT_ONLY"):
        os.environ.pop(name, None)
    os.environ.update(variables)
    AutoTokenizer.from_pretrained(variables["TOKENIZER_PATH"])  # For its lazy imports.
    started, cpu_started = time.perf_counter(), time.process_time()
    with contextlib.redirect_stdout(io.StringIO()) as output:
        code = main(["filter"])
    figures = {"seconds": time.perf_counter() - started, "cpu_seconds": time.process_time() - cpu_started}
    # Unlike getrusage's figure, this one owes nothing to the process that started this one.
    figures["peak_mb"] = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
    if code:
        raise RuntimeError(f"The filter exited with {code}:\n{output.getvalue()}")
    trials = read_trials(Path(variables["RESULTS_DIR"]))
    turns = [sum(not node.tool_error for node in trial.tree.nodes) for trial in trials]
    if set(turns) != {len(TURNS)}:
        raise RuntimeError("The trials did not take the scripted turns.")
    return figures | {"turns": sum(turns)}


def measure(url: str, tokenizer: str, tasks: int, size: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        write_tasks(Path(folder, "tasks.jsonl"), tasks, size)
        variables = {"POLICY_BASE_URL": url, "POLICY_MODEL": "instant", "TOKENIZER_PATH": tokenizer}
        variables |= {"TRAIN_INDEX": f"{folder}/tasks.jsonl", "RESULTS_DIR": f"{folder}/results"}
        variables |= {"N_TRIALS": str(TRIALS), "ENV_FILE": os.devnull}
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            run = {"tasks": tasks, "document_bytes": size} | pool.submit(run_filter, variables).result()
    print(", ".join(f"{name} {round(value, 2)}" for name, value in run.items()), file=sys.stderr)
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=50, help="tasks with short documents, before the tenfold")
    parser.add_argument("--large-tasks", type=int, default=1, help="tasks with large documents, before the tenfold")
    parser.add_argument("--megabytes", type=float, default=10, help="the size of a large document")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    few, some, large = arguments.large_tasks, arguments.tasks, int(arguments.megabytes * 1e6)
    shapes = [(1, SHORT), (some, SHORT), (10 * some, SHORT), (few, large // 10), (few, large), (10 * few, large)]
    tokenizer = arguments.tokenizer
    if not Path(tokenizer).is_dir():
        tokenizer = snapshot_download(tokenizer, allow_patterns=["config.json", "tokenizer*.json"])
    with instant_server() as url:
        start_up, *runs = [measure(url, tokenizer, tasks, size) for tasks, size in shapes]
    pairs = {"10x tasks": runs[:2], "10x document": runs[2:4], "10x tasks with large documents": runs[3:]}
    figures = {
        f"{name}: {measured} ratio": larger[measured] / smaller[measured]
        for name, (smaller, larger) in pairs.items()
        for measured in ("seconds", "cpu_seconds", "peak_mb")
    }
    # Loading the tokenizer takes as long as a small run, and would flatter the ratios above.
    for name, pair in pairs.items():
        less, more = (run["cpu_seconds"] - start_up["cpu_seconds"] for run in pair)
        figures[f"{name}: cpu_seconds ratio less a one-task run"] = more / less
    figures["turns a second"] = runs[1]["turns"] / runs[1]["seconds"]
    figures["turns a CPU second"] = runs[1]["turns"] / runs[1]["cpu_seconds"]
    lines = "\n".join(f"{name}: {value:.2f}" for name, value in figures.items())
    print(json.dumps({"figures": figures, "runs": [start_up, *runs]}, indent=2) if arguments.json else lines)


if __name__ == "__main__":
    main()
