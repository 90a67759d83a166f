"""No ordinary mistake ends in a traceback."""

import os

import pytest

LONG = "x" * 300


@pytest.mark.parametrize(
    ("command", "variables", "named"),
    [
        (["filter"], {"TRAIN_INDEX": "~data/t.jsonl"}, "~data/t.jsonl"),
        (["eval", "~data/t.jsonl"], {}, "~data/t.jsonl"),
        (["score", "~data/results"], {}, "~data/results"),
        (["ask", "~data/log.txt", "Who?"], {}, "~data/log.txt"),
        (["ask", ".", "Who?"], {}, "."),
        (["ask", LONG, "log.txt"], {}, LONG[:50]),
        (["score", "tasks.jsonl"], {}, "not a results folder"),
        (["filter"], {"RESULTS_DIR": "tasks.jsonl"}, "RESULTS_DIR"),
        (["filter"], {"OUTPUT_INDEX": "tasks.jsonl/kept.jsonl"}, "OUTPUT_INDEX"),
        (["filter"], {"RESULTS_DIR": "loop"}, "loop"),
        (["filter"], {"TRAIN_INDEX": os.fsdecode(b"caf\xe9.jsonl")}, "not valid UTF-8"),
        (["eval"], {"INSTANCES_FILE": "."}, "."),
        (["eval"], {"TOKENIZER_PATH": "tasks.jsonl"}, "tokenizer"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_wrong_path_is_named(rig, command, variables, named):
    os.symlink("loop", "loop")
    assert named in rig.run(*command, code=2, **variables).err
