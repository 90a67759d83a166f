import pytest

from tests.support.commands import run


@pytest.fixture(scope="session")
def tasks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    sizes = ("contextpilot.synth.train_tasks=576", "contextpilot.synth.val_tasks=4")
    run("contextpilot", "data", "synth", folder, "agent=tiny", *sizes, cwd=folder)
    return folder


@pytest.fixture(scope="session")
def warm_model(tmp_path_factory, tasks):
    """A short warm start: enough to make valid calls, too little to be always right."""
    folder = tmp_path_factory.mktemp("warm")
    run("contextpilot", "sft", "recipe=quickstart", cwd=folder, DATA_DIR=tasks, SAVE_DIR=folder, TRAIN_BATCH_SIZE=6)
    return folder / "sft" / "final"
