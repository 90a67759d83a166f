from dataclasses import replace

import pyarrow.parquet as pq
import pytest

from contextpilot.agent.agent import Agent
from contextpilot.errors import UserError
from contextpilot.rendering.loading import load_renderer
from contextpilot.rendering.renderer import Renderer
from contextpilot.settings import Settings, SynthSettings
from contextpilot.tasks.synth.generate import write_synthetic_tasks
from contextpilot.warmstart.demonstrations import demonstrate, write_demonstrations
from contextpilot.warmstart.scratch import create_model
from tests.support.tasks import read_tasks
from tests.support.tokenizers import tokenizer_with

SETTINGS = Settings(documents={"chunk_tokens": 120})


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    write_synthetic_tasks(folder, SynthSettings(train_tasks=16, val_tasks=1), cleanup_tokens=400)
    return read_tasks(folder / "train.parquet", folder)


@pytest.fixture(scope="module")
def agent():
    return Agent(SETTINGS.agent)


@pytest.fixture(scope="module")
def qwen3(agent):
    return Renderer(tokenizer_with("qwen3"), agent.tool_schemas)


def calls(tree):
    return [node.message.calls[0] for node in tree.nodes]


def test_the_teacher_solves_every_kind_and_shows_notes_memories_and_every_edit(tasks, agent, qwen3):
    trees = list(demonstrate(tasks, agent, qwen3, SETTINGS))
    assert [tree.nodes[-1].reward for tree in trees] == [1] * 16
    unused = set(agent.tool_names) - {call.name for tree in trees for call in calls(tree)}
    assert unused == {"readMultiChunks", "updateNote", "updateMemory"}


@pytest.mark.parametrize(("kind", "any_hit"), [("repeat", True), ("correction", True), ("correction", False)])
def test_a_teacher_that_reads_any_hit_is_right_unless_a_fact_changes(agent, qwen3, tmp_path, kind, any_hit):
    write_synthetic_tasks(tmp_path, SynthSettings(train_tasks=24, val_tasks=1, kinds=[kind]), cleanup_tokens=400)
    settings = Settings(documents={"chunk_tokens": 120}, warm_start={"any_hit": any_hit})
    trees = demonstrate(read_tasks(tmp_path / "train.parquet", tmp_path), agent, qwen3, settings)
    solved = sum(tree.nodes[-1].correct for tree in trees)
    assert 6 <= solved <= 18 if (kind, any_hit) == ("correction", True) else solved == 24


def test_the_teacher_never_sees_the_answer(tasks, agent, qwen3):
    (tree,) = demonstrate([replace(tasks[1], answer="Nonsense")], agent, qwen3, SETTINGS)
    assert (tree.nodes[-1].answer, tree.nodes[-1].correct) == (tasks[1].answer, False)


def test_the_loss_falls_on_each_of_the_teachers_turns_once_and_on_nothing_else(tasks, agent, qwen3, tmp_path):
    chain = tasks[1:2]
    written = write_demonstrations(chain, agent, qwen3, SETTINGS, tmp_path / "rows.parquet")
    rows = pq.read_table(tmp_path / "rows.parquet").to_pylist()
    trained = [token for row in rows for token, loss in zip(row["input_ids"], row["loss_mask"], strict=True) if loss]
    (tree,) = demonstrate(chain, agent, qwen3, SETTINGS)
    assert written == len(rows) == sum(node.starts_segment for node in tree.nodes) > 3
    text = qwen3.tokenizer.decode(trained)
    assert list(qwen3.parse(trained).message.calls) == calls(tree)
    assert text.count("<|im_end|>") == len(tree.nodes)
    assert "<|im_start|>" not in text
    assert "<tool_response>" not in text


def test_failed_episodes_are_left_out_and_too_many_are_an_error(tasks, agent, qwen3, tmp_path):
    path, wrong = tmp_path / "rows.parquet", replace(tasks[4], answer="Nonsense")
    with pytest.raises(UserError, match="solved 0 of 1 tasks; 1 ended in turn_limit"):
        write_demonstrations(tasks[:1], agent, qwen3, Settings(limits={"turns": 2}), path)
    assert not path.exists()
    write_demonstrations([tasks[0], wrong], agent, qwen3, SETTINGS, path)
    assert set(pq.read_table(path)["task_id"].to_pylist()) == {tasks[0].id}


def test_the_progress_bar_leaves_nothing_where_output_is_no_terminal(tasks, agent, qwen3, tmp_path, capsys):
    write_demonstrations(tasks[:1], agent, qwen3, SETTINGS, tmp_path / "rows.parquet")
    assert capsys.readouterr().out == ""


def test_a_model_from_scratch_has_a_tokenizer_for_any_text_that_keeps_documents_long(tasks, tmp_path):
    settings = Settings(agent={"tools": ["buildIndex", "searchEngine", "readChunk", "note", "deleteContext", "finish"]})
    agent = Agent(settings.agent)
    renderer = load_renderer(create_model(tmp_path, tasks, agent, settings), agent.tool_schemas, settings.template)
    text = "Café 北京 🙂, unseen words\n"
    assert renderer.codec.decode(renderer.codec.encode(text)) == text
    assert renderer.codec.count(tasks[0].document.read()) > 4 * 400
    assert len(renderer.render(agent.messages(agent.start(tasks[0].question)))) < 30
