"""A run that version 0.1 began goes on.

tests/released/run holds what commit 9a19c26 wrote under `VARIABLES`, with TOTAL_TRAINING_STEPS=1. Its model is that
commit's `sft recipe=quickstart` at a width of 32 and 2 layers.
"""

import shutil

import torch
from transformers import AutoModelForCausalLM

from contextpilot.cli.main import main
from contextpilot.training.checkpoints.store import read_manifest, shard_files
from tests.support.commands import ROOT, logged_steps, run, saved_trees
from tests.support.trees import build_row

VARIABLES = {
    "MODEL_PATH": "model",
    "TRAIN_FILE": "tasks.parquet",
    "VAL_FILE": "tasks.parquet",
    "SAVE_DIR": "saved",
    "MONITOR_DIR": "monitor",
    "TRAIN_BATCH_SIZE": 2,
    "VAL_BEFORE_TRAIN": False,
    "TEST_FREQ": -1,
    "CHECKPOINT_SAVE_CONTENTS": "[model,optimizer,extra]",
}
# As a user of that version had to list them, in order to add a module of their own.
LIBRARIES = ",".join(f"contextpilot.training.{name}" for name in ("attention", "output_layer", "cpu.engine"))


def largest_gap(model_folder, trees):
    """Between the log-probs that were sampled and those of this model."""
    model, gaps = AutoModelForCausalLM.from_pretrained(model_folder), []
    for tree in trees:
        row = build_row(tree, tree.segments[0].first_node, tree.segments[0].node)
        with torch.no_grad():
            logits = model(torch.tensor([row.prompt + row.response])).logits[0, len(row.prompt) - 1 : -1]
        logprobs = logits.log_softmax(-1)[range(len(row.response)), row.response]
        gaps.append(((logprobs - torch.tensor(row.logprobs)).abs() * torch.tensor(row.mask)).max())
    return max(gaps)


def test_it_resumes_with_its_weights_its_optimizer_and_its_way_of_searching(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "released" / "run", tmp_path / "run")
    assert main(["export", str(folder / "saved"), str(tmp_path / "step 1")]) == 0
    (folder / "saved" / "final").mkdir()
    (folder / "saved" / "final" / "my notes.txt").write_text("Mine.")

    command = ("contextpilot", "train", "recipe=quickstart", f"actor_rollout_ref.model.external_lib=[{LIBRARIES}]")
    output = run(*command, cwd=folder, TOTAL_TRAINING_STEPS=2, **VARIABLES).stdout

    assert "Resuming after step 1" in output and len(output.splitlines()) < 20
    assert [step["step"] for step in logged_steps(folder / "monitor")] == [2]
    trees = saved_trees(folder / "monitor" / "trajectories")
    assert largest_gap(tmp_path / "step 1", trees) < 1e-4 < 1e-2 < largest_gap(folder / "model", trees)
    checkpoint = folder / "saved" / "global_step_2"
    (optimizer,) = shard_files(checkpoint / "actor", "optim")
    assert {int(state["step"]) for state in torch.load(optimizer, weights_only=False)["state"].values()} == {4}
    assert read_manifest(checkpoint)["run"].get("contextpilot.documents.word_fallback", False) is False
    assert (folder / "saved" / "final" / "model.safetensors").is_file()
    assert (folder / "saved" / "final.backup-1" / "my notes.txt").read_text() == "Mine."
