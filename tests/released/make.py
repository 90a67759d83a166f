"""Writes the fixtures of this folder. It runs on the released code, not on this checkout: see README.md."""

import asyncio
import json
import os
import tempfile
import zlib
from pathlib import Path

from contextpilot.training.run_identity import run_identity
from contextpilot.training.sft_checkpoints import sft_identity
from tokenizers import Tokenizer, models, pre_tokenizers

from contextpilot.cli.main import main
from contextpilot.training.config import compose_sft, compose_train
from tests.support.episodes import make_runner, make_task
from tests.support.openai_server import OpenAIServer, tool_call
from tests.support.scripted import ScriptedPolicy, wander
from tests.support.tokenizers import renderer_for

DOCUMENT = "The ferry to Paris leaves at dawn. Ottoline Marsh keeps the lantern."
TASKS = [
    {"id": "spelling", "question": "Which city? A. Rome B. Paris", "answer": "B", "document": DOCUMENT},
    {"id": "plain", "question": "When? A. Dusk B. Dawn", "answer": "B", "document": DOCUMENT},
    {"id": "open", "question": "What leaves at dawn?", "answer": "The ferry", "document": DOCUMENT},
]
GOLD = [{"text": "Ottoline Marsh", "answer_start": 35}, {"text": "Ottoline", "answer_start": 35}]
PARAGRAPH = {"context": DOCUMENT, "qas": [{"id": "keeper", "question": "Who keeps the lantern?", "answers": GOLD}]}
# By a question's first word, the answers of its trials in order.
ANSWERS = {
    "Which": ["The correct answer is B since the ferry leaves at dawn.", "A"],
    "When?": ["B", "A"],
    "What": ["The ferry", "The ferry"],
    "Who": ["Ottoline"],
}


def policy(request):
    if request.is_probe or "tools" not in request.body:
        return "Nobody"
    if request.turn == 0:
        return tool_call("buildIndex")
    return tool_call("finish", answer=ANSWERS[request.question.split()[0]].pop(0))


def write_inputs():
    tokenizer = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    Path("model").mkdir()
    tokenizer.save("model/tokenizer.json")
    Path("model/model.safetensors").write_text("Only its digest is needed.\n")
    Path("tasks.jsonl").write_text("".join(json.dumps(task) + "\n" for task in TASKS))
    Path("squad.json").write_text(json.dumps({"data": [{"title": "Log", "paragraphs": [PARAGRAPH]}]}) + "\n")


def write_results():
    with OpenAIServer(policy) as server, OpenAIServer() as judge:
        os.environ.update(POLICY_BASE_URL=server.url, POLICY_MODEL=server.model, TOKENIZER_PATH="model")
        os.environ.update(OPENAI_BASE_URL=judge.url, OPENAI_MODEL=judge.model, N_CONCURRENT="1")
        os.environ.update(TRAIN_INDEX="tasks.jsonl", RESULTS_DIR="filter", N_TRIALS="2")
        assert main(["filter"]) == 0
        os.environ.update(RESULTS_DIR="evaluation", N_TRIALS="1", CONTEXTPILOT_GRADER="exact")
        assert main(["eval", "squad.json", "--baseline", "contextpilot.agent.gating=false"]) == 0
    for lock in Path().rglob(".lock"):
        lock.unlink()


def write_identities(scratch):
    inputs = ["actor_rollout_ref.model.path=model", "data.train_files=tasks.jsonl", f"data.document_dir={scratch}"]
    identities = {
        "train": run_identity(compose_train(["device=cpu", *inputs])),
        "sft": sft_identity(compose_sft(["device=cpu"]), Path("model"), Path("tasks.jsonl")),
    }
    Path("identities.json").write_text(json.dumps(identities, indent=2) + "\n")


def write_tree(scratch):
    runner = make_runner("ours", limits={"turns": 6}, rollout={"initial": 2, "row_budget": 16})
    scripted = ScriptedPolicy(renderer_for("ours"), wander)
    tree = asyncio.run(runner.train(make_task(scratch), scripted, step=1))
    tree.save(Path("tree.json"))
    checksums = [zlib.crc32(json.dumps(scripted.request_of(node).token_ids).encode()) for node in tree.nodes]
    Path("tree_prompts.json").write_text(json.dumps(checksums) + "\n")


if __name__ == "__main__":
    write_inputs()
    with tempfile.TemporaryDirectory() as scratch:
        write_identities(Path(scratch))
        write_tree(Path(scratch))
    write_results()
