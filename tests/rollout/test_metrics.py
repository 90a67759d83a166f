import pickle

from contextpilot.messages import Message, ToolCall
from contextpilot.rollout.metrics import first_sample, summarize, tree_metrics
from contextpilot.rollout.tree import Failure, Segment, Tree, Turn
from tests.support.trees import tree_of, turns


def calling(name, arguments, **fields):
    return Turn(message=Message("assistant", calls=(ToolCall(name, arguments),)), **fields)


def test_a_transcript_has_a_line_for_each_turn_and_marks_what_went_wrong():
    episode = [
        calling("readChunk", {"chunk_id": 9}, tool_error=True),
        calling("deleteContext", {"msg_id": 3}, inserted=True),
        Turn(message=Message("assistant", "It is\nAda."), stop_reason="no_call", reward=-1),
    ]
    sample = first_sample(tree_of(episode, turns("S", 1)))
    assert (sample.answer, sample.reward, sample.stop_reason) == (None, -1, "no_call")
    assert sample.transcript.splitlines() == [
        '[error] readChunk {"chunk_id": 9}',
        '[forced] deleteContext {"msg_id": 3}',
        "[no call] It is Ada.",
    ]


def test_an_episode_that_the_policy_gave_no_turn_is_a_sample_too():
    sample = first_sample(tree_of([Turn(stop_reason="service_failure", failure=Failure(service="policy", problem=""))]))
    assert (sample.reward, sample.stop_reason) == (None, "service_failure")


def test_a_long_episode_keeps_its_ends_and_its_summary_stays_small():
    long = "word " * 10_000
    episode = [calling("note", {"key": number, "content": long}) for number in range(99)]
    episode.append(calling("finish", {"answer": "Ada"}, stop_reason="finished", answer="Ada", reward=1))
    summary = summarize(Tree(task_id="long", question=long, truth=long).with_episode(episode))
    lines = summary.sample.transcript.splitlines()
    assert lines[0].startswith('note {"key": 0,') and lines[0].endswith("…")
    assert (len(lines), lines[12], lines[-1]) == (25, "… 76 more …", 'finish {"answer": "Ada"}')
    assert len(pickle.dumps(summary)) < 5000


def test_a_summary_has_the_symptom_of_each_initial_rollout():
    mute = [Turn(message=Message("assistant", "It is Ada."), stop_reason="no_call", reward=-0.5)]
    symptom, none = summarize(tree_of(mute, turns("S", 1), branches=[(1, mute)])).symptoms
    assert (symptom.example, none) == ("It is Ada.", None)


def test_the_share_of_queries_with_no_signal_is_of_those_that_have_rows():
    def query(*advantages):
        rows = tuple(Segment(first_node=0, node=0, reward=1, advantage=advantage) for advantage in advantages)
        return summarize(tree_of(turns("S", 1)).model_copy(update={"segments": rows}))

    assert tree_metrics([query(0, 0), query(0), query(0), query(1, -1), query()])["no_signal_share"] == 0.75
