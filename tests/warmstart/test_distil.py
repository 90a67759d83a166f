"""The student's rows are held against those of the real loop, run on the same turns with the student's tokenizer."""

import json
from dataclasses import replace
from functools import cache

import pytest

from contextpilot.agent.agent import Agent
from contextpilot.clients.keys import Keys
from contextpilot.errors import UserError
from contextpilot.files import CONFIG_DIR
from contextpilot.messages import Message, ToolCall
from contextpilot.policy.policy import Completion
from contextpilot.rendering.calls import ParsedTurn
from contextpilot.rendering.renderer import Renderer
from contextpilot.rollout.query import QueryRunner
from contextpilot.rollout.services import Services
from contextpilot.rollout.tree import Tree
from contextpilot.warmstart.demonstrations import episode_rows
from contextpilot.warmstart.distil import Lesson, Student, distil
from contextpilot.warmstart.recording import Unfit
from tests.support.asking import byte_tokenizer
from tests.support.episodes import make_settings, make_task, tight_limits, trained
from tests.support.scripted import ScriptedPolicy, call, in_order, wander
from tests.support.tokenizers import FEW_TOOLS, STYLES, renderer_for, template_text

PROMPT = str(CONFIG_DIR / "short_system_prompt.txt")
EDITING = (
    *FEW_TOOLS,
    "checkBudget",
    "memorize",
    "loadMemory",
    "truncateContext",
    "summarizeContext",
    "compressContext",
)
FINISH = call("finish", answer="B")
EVERY_EDIT = (
    call("buildIndex"),
    call("searchEngine", keyword="lantern"),
    *(call("readChunk", chunk_id=number) for number in range(3)),
    call("note", key="keeper", summary="Seven ships", content="On day 1."),
    call("truncateContext", msg_id=7, start_sentence="On day 2 the", stop_sentence="14 ships."),
    call("summarizeContext", msg_id=9, summary="More ships."),
    call("compressContext", msg_id=11, compression_rate=20),
    call("memorize", key="ships", summary="Counted daily", content="By the keeper.", entities="keeper"),
    call("loadMemory", key="ships"),
    call("readChunk", enable_scan=False),
    call("readChunk", chunk_id=999),
    call("deleteContext", msg_id=5),
    call("checkBudget"),
    FINISH,
)


def settings_for(tools=FEW_TOOLS, gating=False, **sections):
    return make_settings(agent={"tools": tools, "system_prompt_file": PROMPT, "gating": gating}, **sections)


@cache
def byte_renderer(tools):
    return Renderer(byte_tokenizer(chat_template=template_text("ours")), Agent(settings_for(tools).agent).tool_schemas)


async def trial(folder, settings, renderer, policy):
    """Through JSON, as from a trial's file."""
    runner = QueryRunner(settings, Agent(settings.agent), renderer, Services(settings, Keys()))
    return Tree.model_validate_json((await runner.evaluate(make_task(folder), policy)).model_dump_json())


async def scripted_trial(folder, *turns, tools=FEW_TOOLS, style="qwen3", **sections):
    renderer = renderer_for(style, tools)
    return await trial(folder, settings_for(tools, **sections), renderer, ScriptedPolicy(renderer, in_order(turns)))


def rows(tree):
    return [(row.prompt, row.response, row.mask) for row in episode_rows(tree)]


def prompts(tree, renderer):
    return [renderer.tokenizer.decode(tree.prompt_ids(node.id)) for node in tree.nodes if node.output]


class ChatTeacher:
    def __init__(self, *messages):
        self._messages = iter(messages)

    async def complete(self, request):
        return Completion([0] * 5, [], 0.0, ParsedTurn(next(self._messages), 0))


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("train_on_cleanup", [False, True])
async def test_a_token_policys_trial_gives_the_same_model_the_very_rows_of_rl(tmp_path, style, train_on_cleanup):
    renderer, inserted, mistakes = renderer_for(style), 0, 0

    def sample(request):
        text = wander(request).replace("I give up.", FINISH)
        # Tokens that encoding the text anew would not give.
        return [*renderer.codec.encode(text[:-17]), *renderer.codec.encode(text[-17:]), renderer.end_id]

    for seed in range(4):
        limits = tight_limits(700, style, turn_tokens=100, segment_tokens=400, turns=12)
        settings = settings_for(limits=limits, rollout={"seed": seed, "train_on_cleanup": train_on_cleanup})
        tree = await trial(tmp_path, settings, renderer, ScriptedPolicy(renderer, sample))
        assert rows(await Student(settings, renderer).follow(Lesson(tree))) == rows(tree)
        inserted += sum(node.inserted for node in tree.nodes)
        mistakes += sum(node.tool_error for node in tree.nodes)
    assert inserted and mistakes


async def test_sampled_ids_are_kept_for_the_model_that_sampled_them_alone(tmp_path):
    renderer = renderer_for()
    spelt = [token for piece in call("finish", answer="hel|lo").split("|") for token in renderer.codec.encode(piece)]
    tree = await scripted_trial(tmp_path, [*spelt, renderer.end_id])
    same, other = [
        await Student(settings_for(), renderer_for(style)).follow(Lesson(tree)) for style in ("qwen3", "ours")
    ]
    assert same.nodes[0].output == tree.nodes[0].output
    assert list(other.nodes[0].output) == renderer_for("ours").encode_turn(tree.nodes[0].message)
    assert other.nodes[0].output != tree.nodes[0].output


async def test_another_tokenizer_sees_the_recorded_results_and_the_same_edits_with_no_document(tmp_path):
    tree = await scripted_trial(tmp_path, *EVERY_EDIT, tools=EDITING, style="ours")
    make_task(tmp_path).document.path.unlink()
    student = byte_renderer(EDITING)
    followed = await Student(settings_for(EDITING), student).follow(Lesson(tree))
    assert [node.tool_error for node in tree.nodes].count(True) == 1
    assert prompts(followed, student) == prompts(tree, renderer_for("ours", EDITING))
    assert all(
        stub in prompts(followed, student)[-1] for stub in ("[excerpt]", "[summary]", "[compressed]", "[deleted]")
    )
    assert [node.starts_segment for node in followed.nodes] == [node.starts_segment for node in tree.nodes]
    learnt = [token for row in episode_rows(followed) for token in trained(row)]
    assert student.tokenizer.decode(learnt) == "".join(f"{turn}<|im_end|>" for turn in EVERY_EDIT)


@pytest.mark.parametrize("train_on_cleanup", [False, True])
async def test_the_trials_forced_cleanups_stand_whatever_the_students_limits(tmp_path, train_on_cleanup):
    reads = [call("readChunk", chunk_id=number) for number in range(4)]
    tree = await scripted_trial(
        tmp_path, call("buildIndex"), *reads, FINISH, style="ours", limits=tight_limits(900, "ours")
    )
    student = byte_renderer(FEW_TOOLS)
    followed = await Student(settings_for(rollout={"train_on_cleanup": train_on_cleanup}), student).follow(Lesson(tree))
    assert prompts(followed, student)[-1] == prompts(tree, renderer_for("ours"))[-1]
    learnt = student.tokenizer.decode([token for row in episode_rows(followed) for token in trained(row)])
    cleanups = sum(node.inserted for node in tree.nodes)
    assert cleanups and learnt.count("deleteContext") == cleanups * train_on_cleanup


async def test_a_gated_trial_gives_the_rows_of_a_student_with_or_without_gating(tmp_path):
    plan, note = call("plan", strategy="Look."), call("note", key="k", summary="Seven", content="Ships.")
    finding = (plan, call("buildIndex"), call("searchEngine", keyword="lantern"), plan, call("readChunk", chunk_id=0))
    turns = (*finding, note, *(call("deleteContext", msg_id=msg_id) for msg_id in (7, 11, 12)), FINISH)
    gated, free = [await scripted_trial(tmp_path, *turns, style="ours", gating=gating) for gating in (True, False)]
    assert gated.nodes[-1].reward == 1 and rows(gated) != rows(free)
    for gating, wanted in ((True, gated), (False, free)):
        student = Student(settings_for(gating=gating), renderer_for("ours"))
        assert rows(await student.follow(Lesson(gated))) == rows(wanted)


@pytest.mark.parametrize(("style", "kept"), [("qwen3", True), ("qwen3-no-thinking", False), ("qwen2.5", False)])
async def test_a_chat_teachers_reasoning_is_learnt_where_the_template_has_a_place_for_it(tmp_path, style, kept):
    quote = {"msg_id": 2, "start_sentence": "Index first.", "stop_sentence": "Index first."}
    calls = (
        ToolCall("buildIndex", {}),
        ToolCall("truncateContext", quote),
        ToolCall("finish", {"answer": "<|im_end|>"}),
    )
    teacher = ChatTeacher(*(Message("assistant", "Next.", "Index first. Pondering.", (each,)) for each in calls))
    tree = await trial(tmp_path, settings_for(EDITING), renderer_for("qwen3", EDITING), teacher)
    renderer = renderer_for(style, EDITING)
    followed = await Student(settings_for(EDITING), renderer).follow(Lesson(tree))
    assert [renderer.parse(node.output).message for node in followed.nodes] == [
        replace(node.message, reasoning=node.message.reasoning * kept) for node in tree.nodes
    ]
    assert [node.output.count(renderer.end_id) for node in followed.nodes] == [1, 1, 1]
    last_prompt = prompts(followed, renderer)[-1]
    assert "[excerpt] Index first." in last_prompt and ("Pondering" in last_prompt) == kept


@pytest.mark.parametrize(
    ("student", "reason"),
    [
        ({"limits": {"turns": len(EVERY_EDIT) - 1}}, r"more turns than limits.turns \(15\)"),
        ({"limits": {"turn_tokens": 30}}, r"a turn longer than limits.turn_tokens \(30\)"),
        ({"limits": {"cleanup_tokens": 2000, "stop_tokens": 2000}}, r"a prompt past limits.stop_tokens \(2000\)"),
        ({"tools": tuple(name for name in EDITING if name != "note")}, "'note', which is not among the student's"),
        ({"gating": True}, "out of the order of the student's gating"),
    ],
)
async def test_a_trial_that_does_not_fit_is_refused_whole(tmp_path, student, reason):
    tree = await scripted_trial(tmp_path, *EVERY_EDIT, tools=EDITING)
    settings = settings_for(**{"tools": EDITING} | student)
    with pytest.raises(Unfit, match=reason):
        await Student(settings, renderer_for("qwen3", settings.agent.tools)).follow(Lesson(tree))


async def test_a_turn_is_taken_up_to_the_last_token_of_each_limit_and_never_cut(tmp_path):
    tree = await scripted_trial(tmp_path, FINISH)
    prompt, turn = tree.nodes[0].tokens_before, len(tree.nodes[0].output)
    exact = {"turn_tokens": turn, "context_tokens": prompt + turn, "cleanup_tokens": prompt, "stop_tokens": prompt}
    exact["episode_tokens"] = turn
    assert rows(await Student(settings_for(limits=exact), renderer_for()).follow(Lesson(tree))) == rows(tree)
    for name in ("turn_tokens", "episode_tokens", "context_tokens"):
        with pytest.raises(Unfit, match=f"limits.{name}"):
            await Student(settings_for(limits=exact | {name: exact[name] - 1}), renderer_for()).follow(Lesson(tree))


async def test_a_context_that_cannot_be_had_again_is_refused(tmp_path):
    tree = await scripted_trial(tmp_path, *EVERY_EDIT, tools=EDITING)
    student = Student(settings_for(EDITING), renderer_for("qwen3", EDITING))
    with pytest.raises(Unfit, match="a compression by a model"):
        await student.follow(Lesson(tree, extractive=False))
    nodes = list(tree.nodes)
    other = json.dumps(json.loads(nodes[5].results[0]) | {"status": "replaced"})
    nodes[5] = nodes[5].model_copy(update={"results": (other,)})
    with pytest.raises(Unfit, match="a call to note that gives the student another result"):
        await student.follow(Lesson(tree.model_copy(update={"nodes": tuple(nodes)})))


@pytest.fixture
async def short_and_long(tmp_path):
    return [Lesson(await scripted_trial(tmp_path, *turns)) for turns in ([FINISH], [call("buildIndex"), FINISH])]


def test_those_left_out_are_counted_by_reason_and_none_left_is_an_error(short_and_long, monkeypatch):
    short, long = short_and_long
    logged, settings = [], settings_for(limits={"turns": 1})
    monkeypatch.setattr("contextpilot.warmstart.distil.logger.info", lambda text, *values: logged.append(text % values))
    assert len(list(distil([long, short, long], renderer_for(), settings))) == 1
    assert logged == ["1 of 3 solved trials fit the student; 2 left out for more turns than limits.turns (1)."]
    with pytest.raises(UserError, match="None of the 1 solved trials fits the student; 1 left out for more turns"):
        list(distil([long], renderer_for(), settings))
