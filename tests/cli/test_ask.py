import json
import logging
import os
import subprocess
import sys

import pytest

from contextpilot.cli.main import main
from tests.support.asking import FACT, QUESTION, QUICK_RETRIES, policy_server, reader
from tests.support.openai_server import SERVER_ERROR, completion, in_turn, tool_call, tool_calls

TRICKS = "\x1b[2J\x1b]0;title\x07\r\x9b31m\u202e [bold red]x[/] [/nothing]"


@pytest.fixture
def server(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    (tmp_path / "log.txt").write_text(FACT)
    monkeypatch.chdir(tmp_path / "here")
    with policy_server() as server:
        yield server
    assert not os.listdir(tmp_path / "here")


@pytest.fixture
def ask(server, capfd):
    def ask(*more, file="../log.txt", question=QUESTION):
        code = main(["ask", file, question, *more])
        return code, *capfd.readouterr()

    return ask


def test_each_step_is_shown_before_the_next_is_asked_for_and_the_answer_comes_last(server, ask, capfd):
    shown = []
    server.respond = lambda request: shown.append(capfd.readouterr().out) or reader(request)
    code, out, err = ask()
    assert "buildIndex()" in shown[1] and "readChunk(chunk_id=0)" in shown[2] and FACT in shown[2]
    assert (code, out.splitlines()[-1], err) == (0, "Ottoline", "")


def test_with_json_standard_output_is_one_object_whatever_else_is_written(server, ask):
    def noisy(request):
        print("from Python")
        os.write(1, b"from a library\n")
        subprocess.run(["echo", "from a child"], check=True)
        logging.getLogger("contextpilot.any").warning("from the log")
        return reader(request)

    server.respond = noisy
    code, out, err = ask("contextpilot.limits.turns=5", "--json", "contextpilot.sampling.temperature=0.25")
    result = json.loads(out)
    assert (code, result["answer"], result["stop_reason"], result["error"]) == (0, "Ottoline", "finished", None)
    assert [step["tool"] for step in result["steps"]] == ["buildIndex", "readChunk", "finish"]
    assert all(text in err for text in ("from Python", "from a library", "from a child", "from the log", "readChunk"))
    assert server.requests[-1].body["temperature"] == 0.25


def test_html_is_read_as_its_text_and_no_judge_is_asked(server, ask, tmp_path):
    (tmp_path / "log.html").write_text("<script>kept by Nobody.</script><p>It is kept by <b>Zo&euml;</b>.</p>")
    os.environ.update(OPENAI_BASE_URL=server.url, OPENAI_MODEL="a-judge")
    assert json.loads(ask("--json", file="../log.html")[1])["answer"] == "Zoë"
    assert len(server.requests) == 3


def test_text_of_the_model_and_the_document_stays_text(server, ask, tmp_path):
    (tmp_path / "log.txt").write_text(TRICKS)
    unknown = tool_calls((TRICKS, json.dumps({TRICKS: TRICKS})), content=TRICKS)
    server.respond = in_turn(reader, reader, unknown, tool_call("finish", answer=f"a{TRICKS}"))
    code, out, err = ask()
    assert code == 0 and (out + err).replace("\n", "").isprintable()
    assert out.splitlines()[-1] == r"a\x1b[2J\x1b]0;title\x07\r\x9b31m\u202e [bold red]x[/] [/nothing]"
    _, out, err = ask("--json")
    assert json.loads(out)["answer"] == f"a{TRICKS}" and (out + err).replace("\n", "").isprintable()


def test_a_terminal_that_lacks_a_character_shows_its_escape(server, ask):
    server.respond = lambda _: tool_call("finish", answer="北京")
    sys.stdout.reconfigure(encoding="ascii")
    try:
        assert ask()[1].splitlines()[-1] == r"\u5317\u4eac"
    finally:
        sys.stdout.reconfigure(encoding="utf-8")


@pytest.mark.parametrize(
    ("respond", "code", "stop_reason", "said"),
    [
        (lambda _: completion("Ottoline, I think."), 3, "no_call", "Ottoline, I think."),
        (lambda _: tool_call("buildIndex"), 3, "turn_limit", "contextpilot.limits.turns"),
        (lambda _: SERVER_ERROR, 4, "service_failure", "The policy"),
        (lambda request: SERVER_ERROR if request.turn else reader(request), 4, "service_failure", "buildIndex"),
    ],
)
def test_no_answer_and_an_outage_have_their_own_exit_codes(server, ask, respond, code, stop_reason, said):
    server.respond = respond
    ended, out, err = ask("--json", "contextpilot.limits.turns=2", *QUICK_RETRIES)
    result = json.loads(out)
    assert (ended, result["answer"], result["stop_reason"]) == (code, None, stop_reason)
    assert said in err and result["error"] in err


@pytest.mark.parametrize(
    ("given", "overrides", "message"),
    [
        ({"file": "absent.txt"}, [], "Cannot read the document absent.txt"),
        ({"file": os.devnull}, [], "is empty"),
        ({"question": " "}, [], "The question is empty"),
        ({"question": os.fsdecode(b"caf\xe9?")}, [], "The question is not valid Unicode"),
        ({"question": "Why? " * 30000}, [], "the question takes"),
        ({}, ["contextpilot.limits.turn=3"], "Did you mean contextpilot.limits.turns?"),
        ({}, ["contextpilot.policy.model=another"], "another"),
        ({}, ["contextpilot.policy.base_url=null"], "POLICY_BASE_URL"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_gets_one_message_and_no_json(ask, given, overrides, message):
    code, out, err = ask("--json", *overrides, **given)
    assert (code, out) == (2, "") and message in err and "Traceback" not in err


def test_printing_the_settings_asks_nothing_and_a_preflight_only_probes(server, ask):
    assert f"base_url: {server.url}" in ask("--cfg", "job", "--resolve")[1]
    assert not server.requests
    os.environ["PREFLIGHT_ONLY"] = "1"
    assert "The checks pass" in ask()[1]
    assert [request.is_probe for request in server.requests] == [True]


def test_a_turn_with_no_call_is_tried_again_and_must_then_call(server, ask):
    server.respond = lambda request: reader(request) if request.body.get("tool_choice") == "required" else "Hmm."
    result = json.loads(ask("--json")[1])
    assert [step["tool"] for step in result["steps"]] == ["buildIndex", "readChunk", "finish"]
    assert (result["answer"], len(server.requests)) == ("Ottoline", 6)


def test_the_last_turn_before_the_limit_is_asked_to_answer(server, ask):
    def reads_for_ever(request):
        if [tool["function"]["name"] for tool in request.body["tools"]] == ["finish"]:
            return tool_call("finish", answer="Ottoline")
        return tool_call("readChunk", chunk_id=0) if request.turn else tool_call("buildIndex")

    server.respond = reads_for_ever
    result = json.loads(ask("--json", "contextpilot.limits.turns=4")[1])
    assert [step["tool"] for step in result["steps"]] == ["buildIndex", "readChunk", "readChunk", "finish"]
    assert len(result["passages"]) == 1


@pytest.mark.parametrize("files", [["../notes"], ["../notes/a.md", "../notes/deep/b.txt"]])
def test_several_files_are_one_document_and_each_passage_names_its_file_and_lines(server, capfd, tmp_path, files):
    (tmp_path / "notes/deep").mkdir(parents=True)
    (tmp_path / "notes/a.md").write_text("Tides.\nShips.\n")
    (tmp_path / "notes/deep/b.txt").write_text(f"\n\n{FACT}\n")
    (tmp_path / "notes/.hidden.txt").write_text("It is kept by Nobody.")
    assert main(["ask", *files, QUESTION, "contextpilot.limits.turns=5", "--json"]) == 0
    passages = json.loads(capfd.readouterr().out)["passages"]
    assert [(each["file"], each["first_line"], each["last_line"], each["text"]) for each in passages] == [
        ("../notes/a.md", 1, 2, "Tides.\nShips."),
        ("../notes/deep/b.txt", 3, 3, FACT),
    ]
    assert main(["ask", *files, QUESTION]) == 0
    assert capfd.readouterr().out.endswith(f"Read ../notes/deep/b.txt, line 3:\n  {FACT}\n\nOttoline\n")


def test_an_empty_folder_and_an_unquoted_question_are_refused(ask):
    assert "has no document" in ask(file=".")[2]
    assert "question in quotes" in ask("keeps", "it?", question="Who")[2]
