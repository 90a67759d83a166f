import asyncio
import random

from hypothesis import given, settings
from hypothesis import strategies as st

from contextpilot.rollout.rows import build_rows
from contextpilot.rollout.segments import episode_segments
from contextpilot.rollout.tree import Tree
from contextpilot.settings import Limits
from tests.support.episodes import make_runner, opening_tokens
from tests.support.scripted import ScriptedPolicy, wander
from tests.support.tokenizers import STYLES, renderer_for
from tests.support.trees import build_row

quick = settings(derandomize=True, deadline=None, max_examples=15)
seeds = st.integers(0, 10**6)


@st.composite
def setups(draw):
    """Settings under which cleanups, full rows, full windows and full budgets are all common."""
    chance = random.Random(draw(seeds))
    style = chance.choice(list(STYLES))
    cleanup = opening_tokens(style) + chance.randrange(200, 700)
    stop = cleanup + chance.choice([0, 200])
    limits = Limits(
        turns=chance.randrange(3, 8),
        turn_tokens=64,
        cleanup_tokens=cleanup,
        stop_tokens=stop,
        context_tokens=stop + chance.choice([0, 30, 1000]),
        segment_tokens=chance.choice([64, 250, 2000]),
        episode_tokens=chance.choice([None, None, 90]),
    )
    rollout = {
        "initial": 2,
        "segments_per_rollout": chance.choice([1, 2, 8]),
        "row_budget": chance.randrange(2, 13),
        "rows_per_branch": 2,
        "branching": chance.choice(["sensitivity", "entropy", "context", "random"]),
        "credit": chance.choice(["subtree", "balanced", "outcome"]),
        "train_on_cleanup": chance.random() < 0.5,
        "seed": chance.randrange(10**6),
    }
    return {"style": style, "limits": limits, "rollout": rollout}


def grow(task, setup, choose=wander):
    policy = ScriptedPolicy(renderer_for(setup["style"]), choose)
    return asyncio.run(make_runner(**setup).train(task, policy, 1)), policy


def reloaded(tree, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "reloaded.json"
    tree.save(path)
    return Tree.load(path)


@quick
@given(setups())
def test_each_trained_token_was_sampled_after_exactly_that_prefix_and_is_trained_once(task, setup):
    tree, policy = grow(task, setup)
    assert tree.segments
    # A scripted log-prob names its token.
    untrained = {
        logprob: [*request.token_ids, *completion.token_ids[: place + 1]]
        for request, completion in policy.exchanges
        for place, logprob in enumerate(completion.logprobs)
    }
    for segment in tree.segments:
        row = build_row(tree, segment.first_node, segment.node)
        turns = tree.nodes[segment.first_node : segment.node + 1]
        for place, logprob in enumerate(row.logprobs):
            if logprob:
                assert row.mask[place]
                assert row.prompt + row.response[: place + 1] == untrained.pop(logprob)
        sampled = sum(len(turn.output) for turn in turns if not turn.inserted)
        inserted = sum(len(turn.output) for turn in turns if turn.inserted)
        assert sum(map(bool, row.logprobs)) == sampled
        assert sum(row.mask) == sampled + inserted * setup["rollout"]["train_on_cleanup"]


@quick
@given(setups())
def test_one_walk_gives_each_row_the_tokens_of_its_own_path(task, setup):
    tree, _ = grow(task, setup)
    kept = [(segment.first_node, segment.node) for segment in tree.segments]
    others = [(turns[0].id, turn.id) for turns in episode_segments(tree, len(tree.episodes) - 1) for turn in turns]
    assert kept and others
    for rows, ends in ((build_rows(tree), kept), (build_rows(tree, others[::-1]), others[::-1])):
        for row, (first, last) in zip(rows, ends, strict=True):
            assert row.prompt == tree.prompt_ids(first)
            assert row.prompt + row.response == tree.prompt_ids(last) + list(tree.nodes[last].output)


@quick
@given(setups())
def test_no_budget_or_limit_is_ever_passed(task, setup):
    tree, policy = grow(task, setup)
    limits, rollout = setup["limits"], setup["rollout"]
    assert rollout["initial"] <= len(tree.segments) <= rollout["row_budget"]
    for request in policy.requests:
        assert len(request.token_ids) <= limits.stop_tokens
        assert 1 <= request.max_tokens <= min(limits.turn_tokens, limits.context_tokens - len(request.token_ids))
    for episode in tree.episodes:
        sampled = [node for node in tree.path(episode.last_node) if not node.inserted]
        assert len(sampled) <= limits.turns
        assert sum(len(node.output) for node in sampled) <= (limits.episode_tokens or limits.turns * limits.turn_tokens)
    for segment in tree.segments:
        row = build_row(tree, segment.first_node, segment.node)
        assert len(row.response) <= limits.segment_tokens
        assert len(row.prompt + row.response) <= limits.longest_row(rollout["train_on_cleanup"])


@quick
@given(setups())
def test_a_branch_never_changes_its_parent(task, setup):
    setup["rollout"]["row_budget"] = 18  # Two rollouts keep at most 16, so there is room for a branch.
    tree, policy = grow(task, setup)
    assert tree.branches()
    bare, _ = grow(task, setup | {"rollout": setup["rollout"] | {"branching": "none"}})
    assert tree.nodes[: len(bare.nodes)] == bare.nodes
    for number, episode in enumerate(tree.episodes[len(bare.episodes) :], len(bare.episodes)):
        action, again = policy.request_of(bare.nodes[episode.resamples]), policy.request_of(tree.own_turns(number)[0])
        assert (again.token_ids, again.messages) == (action.token_ids, action.messages)


@quick
@given(setups())
def test_a_saved_tree_replays_every_request(task, tmp_path_factory, setup):
    tree, policy = grow(task, setup)
    loaded = reloaded(tree, tmp_path_factory)
    sampled = [node for node in loaded.nodes if not node.inserted]
    assert loaded == tree
    assert len(sampled) == len(policy.requests)
    for node in sampled:
        assert loaded.prompt_ids(node.id) == list(policy.request_of(node).token_ids)


@quick
@given(setups())
def test_arbitrary_sampled_ids_never_crash_an_episode(task, tmp_path_factory, setup):
    codec = renderer_for(setup["style"]).codec
    # Control tokens, single bytes that are no whole character, and ids past the tokenizer.
    pools = list(codec.control_ids.values()), range(17, 260), range(60_000)

    def garble(request):
        chance = random.Random(request.seed)
        token_ids = codec.encode(wander(request))
        for _ in range(chance.choice([1, 1, 2, 40])):
            place = chance.choice([0, len(token_ids), len(token_ids) - 6, chance.randrange(len(token_ids))])
            token_ids.insert(place, chance.choice(chance.choice(pools)))
        return token_ids

    tree, _ = grow(task, setup, garble)
    assert {tree.nodes[episode.last_node].reward for episode in tree.episodes} <= {-1, -0.5, 0, 0.5, 1}
    assert reloaded(tree, tmp_path_factory) == tree
