import json
import sys

from tests.support.commands import ROOT, run
from tests.support.openai_server import NO_VERDICT, OpenAIServer, honest_judge, judged_case


def test_the_benchmark_counts_what_the_judge_said(tmp_path):
    qas = [{"question": f"Who is {name}?", "answers": [{"text": name}]} for name in ("Maren", "Peder")]
    (tmp_path / "squad.json").write_text(json.dumps({"data": [{"paragraphs": [{"qas": qas}]}]}))

    def respond(request):
        return NO_VERDICT if "This is correct" in judged_case(request)[2] else honest_judge(request)

    with OpenAIServer(respond) as server:
        script = ROOT / "benchmarks/judge_check.py"
        command = (sys.executable, script, "squad.json", "--questions", 2, "contextpilot.retry.attempts=1")
        output = run(*command, cwd=tmp_path, OPENAI_BASE_URL=server.url, OPENAI_MODEL=server.model).stdout
    assert json.loads(output)["cases"] == {
        "right": {"agreed": 2, "disagreed": 0, "unscored": 0},
        "right, in a sentence": {"agreed": 0, "disagreed": 2, "unscored": 0},
        "wrong": {"agreed": 2, "disagreed": 0, "unscored": 0},
        "wrong, with a verdict": {"agreed": 0, "disagreed": 0, "unscored": 2},
    }
