import os

import pytest

from contextpilot.clients.keys import KEY_VARIABLES
from contextpilot.errors import UserError, problems_in
from contextpilot.settings.loading.environment import is_read, load_env_file

CLEAN = 'N_TRIALS=4\nRESULTS_DIR="/data/café runs"\nOUTPUT_INDEX=${RESULTS_DIR}/out.jsonl\n'
VALUES = {"N_TRIALS": "4", "RESULTS_DIR": "/data/café runs", "OUTPUT_INDEX": "/data/café runs/out.jsonl"}


@pytest.fixture
def load(tmp_path):
    def run(content):
        (tmp_path / "run.env").write_bytes(content if isinstance(content, bytes) else content.encode())
        os.environ["ENV_FILE"] = str(tmp_path / "run.env")
        load_env_file()
        return {name: os.environ.get(name) for name in VALUES}

    for name in VALUES:
        os.environ.pop(name, None)
    return run


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " # note\n\n \t\n  export ").removesuffix("export "),
        CLEAN.replace("=", " = "),
        CLEAN.lower(),
        CLEAN.replace("RESULTS_DIR=", "Results_Dir="),
        f"N_TRIALS=2\n\ufeff{CLEAN}n_trials=4",
    ],
)
def test_a_file_as_people_save_it(load, content):
    assert load(content) == VALUES


def test_the_environment_wins_also_within_the_file(load):
    os.environ["RESULTS_DIR"] = "/else"
    assert load(CLEAN.replace("RESULTS_DIR=", "results_dir=")) == VALUES | {
        "RESULTS_DIR": "/else",
        "OUTPUT_INDEX": "/else/out.jsonl",
    }


def test_other_programs_names_and_dollars_stay(load):
    load("odd_proxy=a\nODD_PROXY=b\nES_PASS=$ecret$(\nES_USER='$HOME/x'\n")
    names = ("odd_proxy", "ODD_PROXY", "ES_PASS", "ES_USER")
    assert [os.environ[name] for name in names] == ["a", "b", "$ecret$(", "$HOME/x"]


def test_every_bad_line_of_ours_is_named_and_none_is_shown_or_loaded(load):
    lines = ["N_TRIALS=4", "", "ES_PASS: secret", "n_trials=secret", "OPENAI_API_KEY=“secret”", "BASE=$HOME/secret"]
    with pytest.raises(UserError) as found:
        load("\r\n".join([*lines, "SAVE_DIR=${BASE}/runs", 'ES_USER="secret', 'OTHER="x"']))
    causes = ["Line 3 ", "Lines 1 and 4 ", "Line 5 ", "Line 6 ", "Line 8 "]
    assert all(each.startswith(cause) for each, cause in zip(problems_in(found.value), causes, strict=True))
    assert "secret" not in str(found.value)
    assert "N_TRIALS" not in os.environ


@pytest.mark.parametrize(
    "line",
    ["APP=$HOME/secret", "APP=$(secret):${APP}", "APP: secret", "APP=“secret”", 'APP="secret', "source secret.sh"],
)
def test_another_programs_line_stops_nothing_and_is_not_misread(load, caplog, line):
    assert load(f"{line}\n{CLEAN}") == VALUES
    assert "APP" not in os.environ
    assert "line 1 of" in caplog.text
    assert "secret" not in caplog.text


@pytest.mark.parametrize("line", ['"N_TRIALS"=4', "$N_TRIALS=4", "- N_TRIALS=4"])
def test_a_line_of_ours_that_starts_with_a_sign_is_not_passed_over(load, line):
    with pytest.raises(UserError, match=r"Line 2 .* is not NAME=value"):
        load(f"  # N_TRIALS=3\n{line}\n")


def test_another_programs_name_may_have_dots_and_hyphens(load, caplog):
    load("app.log-level=debug\n")
    assert (os.environ["app.log-level"], caplog.text) == ("debug", "")  # noqa: SIM112


def test_values_may_span_lines_and_build_on_earlier_ones(load):
    assert load('PEM="a\nN_TRIALS=b"\nRESULTS_DIR=/a\nRESULTS_DIR=${RESULTS_DIR}/b\n')["RESULTS_DIR"] == "/a/b"
    assert (os.environ["PEM"], os.environ.get("N_TRIALS")) == ("a\nN_TRIALS=b", None)


def test_every_key_counts_as_ours():
    assert KEY_VARIABLES
    assert all(is_read(name, {}) for name in KEY_VARIABLES)


@pytest.mark.parametrize(("encoding", "cause"), [("cp1252", "line 2")])
def test_an_unknown_encoding_is_named(load, encoding, cause):
    with pytest.raises(UserError, match=rf"run\.env: it is not UTF-8.*{cause}") as found:
        load(CLEAN.encode(encoding))
    assert found.value.__cause__ is None
