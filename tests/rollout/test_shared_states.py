"""The credit rule of `method=best`."""

import random

import pytest

from contextpilot.rollout.credit import assign_credit
from contextpilot.rollout.tree import Tree
from contextpilot.settings import RolloutSettings
from tests.support.episodes import TEXT, make_runner, tight_limits
from tests.support.scripted import ScriptedPolicy, call, in_order
from tests.support.tokenizers import renderer_for
from tests.support.trees import tree_of, turns

SHARED = {"branching": "none", "credit": "shared_states"}
INDEX, READ = call("buildIndex"), call("readChunk", chunk_id=0)
RIGHT, WRONG = call("finish", answer="B"), call("finish", answer="A")
PADDINGS = {
    "rereading": [READ, READ],
    "copying a chunk": [call("note", key="k", summary="s", content=TEXT[:800])],
    "stalling": [call("plan", strategy="Read on. " * 200)] * 2,
}
Z = 3**0.5 / 2  # The z-score of a success, if two of four rollouts succeed.


def by_turn(tree):
    segments = tree.segments or assign_credit(tree, RolloutSettings(**SHARED))
    return {
        node.id: advantage
        for segment in segments
        for node, advantage in zip(tree.turns_of(segment), segment.turn_advantages, strict=True)
    }


def rollout(result, size, reward):
    """A call with this result, which leaves a context of this size, and then an answer."""
    first, last = turns("SS", reward)
    return [first.model_copy(update={"results": (result,), "tokens_after": size}), last]


def test_a_turn_shares_in_the_value_of_like_states_and_the_next_is_judged_against_it():
    tree = tree_of(rollout("a", 900, 1), rollout("a", 901, 1), rollout("a", 902, 0), rollout("b", 900, 0))
    # The first three reach like states, whose mean is Z / 3.
    firsts = [0.7 + 0.3 / 3, 0.7 + 0.3 / 3, -0.7 + 0.3 / 3, -1]
    answers = [1 - 0.5 / 3, 1 - 0.5 / 3, -1 - 0.5 / 3, -1 + 0.5]
    advantages = list(by_turn(tree).values())
    assert advantages[::2] == pytest.approx([Z * each for each in firsts], abs=1e-5)
    assert advantages[1::2] == pytest.approx([Z * each for each in answers], abs=1e-5)


@pytest.mark.parametrize(("result", "size"), [("padding", 900), ("a", 2000)])
def test_a_failure_borrows_nothing_from_successes_that_saw_something_else_or_kept_less(result, size):
    tree = tree_of(rollout("a", 900, 1), rollout("a", 900, 1), rollout(result, size, 0), rollout("b", 200, 0))
    assert by_turn(tree)[4] == pytest.approx(-Z, abs=1e-5)


def test_the_turns_after_a_fork_are_judged_against_it():
    # [0] - [1]  1
    #   '-- [2]  1      Node 0 is a fork with the mean Z.
    # [3] 0, twice
    tree = Tree(task_id="t").with_episode(turns("SS", 1), samples=1).with_episode(turns("S", 1), 1, samples=1)
    tree = tree.with_episode(turns("S", 0), 0, samples=2)
    after_the_fork = Z - (0.5 * Z + 0.5 * 0.3 * Z)
    assert by_turn(tree) == pytest.approx({0: 2 * Z, 1: after_the_fork, 2: after_the_fork, 3: -2 * Z}, abs=1e-5)


def random_tree(chance, reward):
    tree = Tree(task_id="t").with_episode(turns("SSSS", reward()), samples=1)
    for _ in range(chance.randrange(1, 8)):
        played = turns("S" * chance.randrange(1, 4), reward())
        played = [turn.model_copy(update={"results": (chance.choice("ab"),)}) for turn in played]
        tree = tree.with_episode(played, chance.randrange(1, len(tree.nodes)), samples=chance.uniform(0.1, 3))
    return tree


@pytest.mark.parametrize("seed", range(30))
def test_a_turn_that_all_share_gets_nothing_and_equal_rewards_give_no_signal(seed):
    chance = random.Random(seed)
    assert by_turn(random_tree(chance, chance.random))[0] == 0
    assert not any(by_turn(random_tree(chance, lambda: 0.7)).values())


def test_an_unscored_rollout_is_in_no_state():
    scored = [rollout("a", 900, 1), rollout("a", 900, 0), rollout("b", 900, 0)]
    assert by_turn(tree_of(*scored, rollout("a", 900, None))) == by_turn(tree_of(*scored))


def test_an_episode_of_any_length_gets_its_credit():
    tree = tree_of(turns("S" + "s" * 1200, 1), turns("S", 0))
    assert by_turn(tree)[1200] > 0


async def played(task, scripts, **sections):
    runner = make_runner(rollout=SHARED | {"initial": len(scripts)}, **sections)
    return await runner.train(task, ScriptedPolicy(renderer_for(), in_order(*scripts)), 1)


@pytest.mark.parametrize("padding", PADDINGS.values(), ids=PADDINGS)
@pytest.mark.parametrize("answers", [[RIGHT, WRONG], [RIGHT, RIGHT, RIGHT, WRONG], [RIGHT, WRONG, WRONG, WRONG]])
async def test_padding_that_does_not_change_the_outcome_earns_no_credit_in_all(task, padding, answers):
    tree = await played(task, [[INDEX, READ, *each, answer] for each in (padding, []) for answer in answers])
    advantages = by_turn(tree)
    padded = [turns[2:-1] for turns, _ in tree.rollout_paths() if len(turns) > 3]
    assert len(padded) == len(answers)
    for same_turn in zip(*padded, strict=True):
        assert sum(advantages[node.id] for node in same_turn) == pytest.approx(0, abs=1e-6)
        assert all(advantages[node.id] for node in same_turn)


@pytest.mark.parametrize("padding", PADDINGS.values(), ids=PADDINGS)
@pytest.mark.parametrize(
    "useful",
    [call("readChunk", chunk_id=1), call("note", key="k", summary="s", content="B"), call("plan", strategy="Answer.")],
    ids=["reading", "a note", "a plan"],
)
async def test_padding_borrows_nothing_from_the_turn_that_made_another_succeed(task, padding, useful):
    # The success is rare, so that a small share of its z-score would outweigh the padder's own.
    scripts = [[INDEX, READ, useful, RIGHT], [INDEX, READ, padding[0], WRONG], *[[INDEX, READ, WRONG]] * 14]
    tree = await played(task, scripts)
    # As in a long context, where one turn changes the size by little.
    nodes = tuple(node.model_copy(update={"tokens_after": 20_000}) for node in tree.nodes)
    advantages = by_turn(tree.model_copy(update={"nodes": nodes, "segments": ()}))
    third_turns = [turns[2].id for turns, _ in tree.rollout_paths() if len(turns) == 4]
    assert sorted(advantages[node] for node in third_turns) == pytest.approx([-0.25, 3.75], abs=1e-4)


async def test_a_forced_cleanup_passes_the_value_of_a_state_on(task):
    scripts = [[INDEX, READ, call("readChunk", chunk_id=1), answer] for answer in (RIGHT, WRONG)]
    tree = await played(task, scripts, limits=tight_limits(400))
    assert any(node.inserted for node in tree.nodes)
    advantages = by_turn(tree)
    for path, _ in tree.rollout_paths():
        z_score = (path[-1].reward - 0.5) * 2**0.5
        sampled = [advantages[node.id] / z_score for node in path if not node.inserted]
        assert sampled == pytest.approx([0.7, 0.7, 0.7, 1], abs=1e-5)
