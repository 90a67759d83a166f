"""What keeps the base install light. sh/check_install.sh tries the real thing, in new environments."""

import json
import subprocess
import sys
import tomllib
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from contextpilot.cli.main import main
from tests.support.asking import FACT, QUESTION, policy_server
from tests.support.commands import ROOT

HEAVY = ("torch", "ray", "verl", "vllm")
ALL_HELP = """
import contextlib, io, json, re, sys
before = set(sys.modules)
from contextpilot.cli.main import main

def helped(*command):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main([*command, "--help"])
    inner = re.findall(r"^    (\\w+)", text.getvalue(), re.M)
    return [" ".join(command), *(each for name in inner for each in helped(*command, name))]

print(json.dumps([helped(), sorted(set(sys.modules) - before)]))
"""
WITHOUT_HEAVY = f"""
import sys
sys.modules.update(dict.fromkeys({HEAVY}))  # To `import` and `find_spec`, these now do not exist.
import contextpilot.batch.runner
from contextpilot.cli.main import main
sys.exit(main(sys.argv[1:]))
"""


def python(script, *arguments, cwd):
    return subprocess.run(
        [sys.executable, "-c", script, *arguments], cwd=cwd, capture_output=True, text=True, timeout=300
    )


def test_every_help_needs_the_standard_library_and_the_command_modules_alone(tmp_path):
    commands, imported = json.loads(python(ALL_HELP, cwd=tmp_path).stdout)
    assert {"", "train", "sft", "filter", "eval", "score", "ask", "data check"} <= set(commands)
    others = {name for name in imported if name.partition(".")[0] not in sys.stdlib_module_names}
    assert {name for name in others if not name.startswith("contextpilot.cli")} == {
        "contextpilot",
        "contextpilot.errors",
        "contextpilot.files",
    }


def test_ask_runs_with_no_training_stack_and_says_nothing_of_it(tmp_path):
    (tmp_path / "log.txt").write_text(FACT)
    with policy_server():
        done = python(WITHOUT_HEAVY, "ask", "log.txt", QUESTION, cwd=tmp_path)
    assert (done.returncode, done.stdout.splitlines()[-1:]) == (0, ["Ottoline"]), done.stderr
    assert "torch" not in (done.stdout + done.stderr).lower()


def test_no_base_dependency_brings_the_training_stack():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    waiting, seen = [Requirement(line) for line in project["dependencies"]], set()
    while waiting:
        wanted = waiting.pop()
        for extra in ("", *wanted.extras):
            if (key := (canonicalize_name(wanted.name), extra)) not in seen:
                seen.add(key)
                needs = map(Requirement, metadata.requires(wanted.name) or ())
                waiting += [need for need in needs if not need.marker or need.marker.evaluate({"extra": extra})]
    assert ("numpy", "") in seen and not {name for name, _ in seen}.intersection(HEAVY)


@pytest.mark.parametrize(
    ("command", "origin", "advice"),
    [
        (["train"], {"url": "file:///my%20work", "dir_info": {"editable": True}}, "pip install -e '/my work[train]'"),
        (["sft"], {"url": "file:///c.whl", "archive_info": {}}, "pip install 'contextpilot[train] @ file:///c.whl'"),
        (
            ["export", "in", "out"],
            {"url": "https://me:key@git.example/c", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "pip install 'contextpilot[train] @ git+https://***@git.example/c@abc'",
        ),
        (["train"], {}, "In the project's folder, run: pip install '.[train]'"),
    ],
)
def test_training_says_how_to_get_the_extra_from_where_this_copy_came(
    command, origin, advice, tmp_path, monkeypatch, capsys
):
    (record := tmp_path / "contextpilot-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: contextpilot\nVersion: 1\n")
    (record / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.syspath_prepend(tmp_path)
    for name in HEAVY:
        monkeypatch.setitem(sys.modules, name, None)
    assert main(command) == 2
    assert capsys.readouterr().err.endswith(f"{advice}\n")
