import asyncio
import random

import pytest
from transformers import AutoModelForCausalLM

from benchmarks.study.careless import CarelessTeacher, make_warm_start
from benchmarks.study.playing import agent_of
from contextpilot.clients.keys import Keys
from contextpilot.rollout.query import QueryRunner
from contextpilot.rollout.services import Services
from tests.support.tasks import read_tasks


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("careless") / "new" / "final"
    make_warm_start(folder, 0, ((24, 4), (176, 16)))
    return folder


def test_the_warm_start_is_a_trained_model_that_loads(model):
    before, after = (AutoModelForCausalLM.from_pretrained(path) for path in (model.parent / "initial", model))
    assert not any(old.equal(new) for old, new in zip(before.parameters(), after.parameters(), strict=True))


def test_the_more_careless_the_teacher_the_fewer_its_notes_and_its_right_answers(model):
    settings, agent, renderer = agent_of(model)
    folder = model.parent / "chunks-176"
    tasks = read_tasks(folder / "train.parquet", folder / "documents")

    async def notes_and_solved(share):
        runner = QueryRunner(settings, agent, renderer, Services(settings, Keys()))
        teacher = CarelessTeacher(renderer, agent.tool_names, share, random.Random(0))
        trees = [await runner.evaluate(task, teacher) for task in tasks]
        assert max(len(node.output) for tree in trees for node in tree.nodes) <= settings.limits.turn_tokens
        notes = sum(node.message.calls[0].name == "note" for tree in trees for node in tree.nodes)
        return notes, sum(bool(tree.nodes[-1].correct) for tree in trees)

    notes, solved = zip(*(asyncio.run(notes_and_solved(share)) for share in (0, 0.5, 1)), strict=True)
    assert notes[0] > notes[1] > notes[2] == 0
    assert solved[0] > solved[1] > solved[2]
