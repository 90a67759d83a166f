import json

from benchmarks.judge_check import KINDS, draw_cases, measure
from contextpilot.settings import Settings
from tests.support.openai_server import NO_VERDICT, OpenAIServer, completion, honest_judge, judged_case


def squad_file(tmp_path):
    names = ("Maren", "Peder")
    qas = [{"question": f"Who is {name}?", "answers": [{"text": name}, {"text": f"Dr {name}"}]} for name in names]
    (tmp_path / "squad.json").write_text(json.dumps({"data": [{"paragraphs": [{"qas": qas}]}]}))
    return tmp_path / "squad.json"


async def test_the_benchmark_counts_what_the_judge_said_and_resumes(tmp_path):
    def respond(request):
        answer = judged_case(request)[2]
        if "This is correct" in answer:
            return NO_VERDICT if "Maren" in answer else completion(r"\boxed{False}", "length")
        return r"\boxed{True}" if answer == "Maren" else honest_judge(request)

    with OpenAIServer(respond) as server:
        settings = Settings(judge={"base_url": server.url, "model": server.model})
        for count in (1, 2):
            report = await measure(draw_cases(squad_file(tmp_path), count, list(KINDS), 0), settings, tmp_path / "r")
            assert len(server.requests) == count * len(KINDS)
    assert report["cases"] == {
        "right": {"agreed": 2, "disagreed": 0, "unscored": 0},
        "right, in a sentence": {"agreed": 0, "disagreed": 2, "unscored": 0},
        "right, another listed answer": {"agreed": 0, "disagreed": 2, "unscored": 0},
        "wrong": {"agreed": 1, "disagreed": 1, "unscored": 0},
        "wrong, with a verdict": {"agreed": 0, "disagreed": 0, "unscored": 2},
    }
    assert (report["agreement"], report["false_accepts"], report["no_verdict"]) == (0.3, 0.25, 0.2)
