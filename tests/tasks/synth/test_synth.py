import pytest
from tokenizers import Tokenizer

from contextpilot.cli.main import main
from contextpilot.errors import UserError
from contextpilot.settings import SynthSettings
from contextpilot.tasks.synth.generate import write_synthetic_tasks
from contextpilot.tasks.synth.language import read_facts, read_question
from tests.support.tasks import read_tasks

THRESHOLD = 300


def generate(folder, seed=0):
    write_synthetic_tasks(folder, SynthSettings(train_tasks=200, val_tasks=200, seed=seed), THRESHOLD)
    return [read_tasks(folder / f"{split}.parquet", folder / "documents") for split in ("train", "val")]


def pairs(tasks):
    return {(fact.subject, fact.value) for task in tasks for fact in read_facts(task.document.read())}


def test_the_seed_decides_the_files(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        generate(tmp_path / name, seed)
    first, same, other = ((tmp_path / name / "train.parquet").read_bytes() for name in "abc")
    assert first == same != other


def test_validation_shares_no_fact_with_training_whatever_the_seeds(tmp_path):
    (train, val), (other_train, _) = generate(tmp_path / "a"), generate(tmp_path / "b", seed=1)
    assert len(pairs(val)) > 200
    assert not pairs(val) & (pairs(train) | pairs(other_train))


def test_documents_are_several_times_the_cleanup_threshold(tmp_path):
    tokenizer = Tokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    train, _ = generate(tmp_path)
    assert min(len(tokenizer.encode(document.read())) for document in {task.document for task in train}) > 4 * THRESHOLD


@pytest.mark.parametrize("seed", range(3))
def test_each_answer_follows_from_its_whole_document_in_the_way_of_its_kind(tmp_path, seed):
    shapes = set()
    for task in (task for split in generate(tmp_path, seed) for task in split):
        facts, question = read_facts(task.document.read()), read_question(task.question)
        subject = question.subject
        for relation in question.relations:
            values = [fact.value for fact in facts if (fact.subject, fact.relation) == (subject, relation)]
            subject = values[-1]
        assert task.answer == (", ".join(values) if question.gathers else values[-1])
        shapes.add((task.source, len(question.relations), len(set(values))))
    assert shapes == {
        ("synth_lookup", 1, 1),
        ("synth_chain", 2, 1),
        ("synth_chain", 3, 1),
        ("synth_correction", 1, 2),
        ("synth_gather", 1, 2),
        ("synth_gather", 1, 3),
    }


def test_a_document_too_short_for_its_facts_is_refused(tmp_path):
    with pytest.raises(UserError, match="document_scale"):
        write_synthetic_tasks(tmp_path, SynthSettings(), cleanup_tokens=10)


def test_the_command_takes_overrides(tmp_path):
    assert main(["data", "synth", str(tmp_path), "agent=small", "contextpilot.synth.val_tasks=3"]) == 0
    assert [task.source for task in read_tasks(tmp_path / "val.parquet", tmp_path)] == ["synth_lookup"] * 3
