"""Distinct rollouts: on average the paths and the gradient of independent ones, with no token generated twice."""

import math
import random
from collections import Counter

import pytest
import torch

from contextpilot.engine.embedded import EmbeddedEngine, EmbeddedPolicy
from contextpilot.errors import UserError
from contextpilot.policy.policy import Completion, Request
from contextpilot.rollout.credit import assign_credit, z_scores
from contextpilot.rollout.distinct import DistinctRollouts, ForkedPolicy
from contextpilot.rollout.metrics import episode_metrics, summarize, tree_metrics
from contextpilot.rollout.rows import build_rows
from contextpilot.rollout.segments import within_budget
from contextpilot.rollout.tree import Segment, Tree, Turn
from contextpilot.settings import RolloutSettings, Sampling
from contextpilot.training.loss import token_advantages
from contextpilot.training.worker import row_fields
from tests.support.episodes import make_runner
from tests.support.models import plain_logprobs, random_model
from tests.support.scripted import call
from tests.support.tokenizers import FEW_TOOLS, renderer_for
from tests.support.trees import tree_of, turns

DISTINCT = {"branching": "distinct", "credit": "pooled"}


@pytest.mark.parametrize(("top_k", "late_forks"), [(-1, 1), (2, 1), (-1, 4)])
async def test_on_a_real_engine_they_fall_as_the_models_own_samples_do(tmp_path, top_k, late_forks):
    model = random_model(3)
    model.save_pretrained(tmp_path)
    policy = EmbeddedPolicy(EmbeddedEngine(tmp_path, 3), Sampling(temperature=2, top_p=1, top_k=top_k))

    async def play(prompt, fork, seed, on_sampled):
        """Two turns of up to two tokens; the token 0 ends a turn."""
        sampler, played = ForkedPolicy(policy, fork) if fork else policy, []
        while prompt.count(-1) < 2:
            made = await sampler.complete(Request([abs(each) for each in prompt], (), 2, (0,), seed + len(prompt), ""))
            played.append(Turn(output=made.token_ids, logprobs=made.logprobs))
            on_sampled(prompt, played[-1], len(played) - 1)
            prompt = (*prompt, *made.token_ids, -1)
        return played

    counts, chances = Counter(), {}
    for seed in range(60):
        rollouts = DistinctRollouts(play, (2,), seed)
        await rollouts.add(20)
        await rollouts.add(30, late_forks)
        tree = rollouts.added_to(Tree(task_id="t"))
        paths = [tree.path(episode.last_node) for episode in tree.episodes]
        outputs = [tuple(node.output for node in path) for path in paths]
        assert len(set(outputs)) == len(outputs)
        assert sum(episode.samples for episode in tree.episodes) == pytest.approx(50)
        for episode, path, output in zip(tree.episodes, paths, outputs, strict=True):
            counts[output] += episode.samples
            chance = math.exp(sum(sum(node.logprobs) for node in path))
            assert chances.setdefault(output, chance) == pytest.approx(chance, rel=1e-3)
    assert len(chances) > 6 and sum(chances.values()) == pytest.approx(1, abs=0.01)
    assert all(abs(counts[each] - 3000 * chance) < 4 * math.sqrt(3000 * chance) for each, chance in chances.items())
    for (first, second), chance in chances.items() if top_k < 0 else ():
        token_ids = [2, *first, 1, *second]
        places = [place for place in range(1, len(token_ids)) if place != len(first) + 1]
        assert math.log(chance) == pytest.approx(sum(plain_logprobs(model, token_ids, places, 2)), abs=1e-3)


CHANCES = (0.7, 0.25, 0.05)


async def play_dice(turns_left, fork, seed, on_sampled):
    """Each turn is one token. The token 2 ends the episode at once, so a path's length depends on its choices."""
    chance, played = random.Random(seed), []
    while turns_left:
        allowed = [0 if fork and not played and token in fork.taken else CHANCES[token] for token in range(3)]
        (token,) = chance.choices(range(3), allowed)
        played.append(Turn(output=(token,), logprobs=(math.log(CHANCES[token]),)))
        on_sampled(turns_left, played[-1], len(played) - 1)
        turns_left = 0 if token == 2 else turns_left - 1
    return played


async def dice_tree(seed, turns, late_forks):
    rollouts = DistinctRollouts(play_dice, turns, seed)
    await rollouts.add(4)
    await rollouts.add(0, late_forks)
    return rollouts.added_to(Tree(task_id="t"))


async def test_with_late_forks_each_paths_mean_weight_is_still_its_probability():
    weights = Counter()
    for seed in range(1500):
        for path, weight in (await dice_tree(seed, turns=3, late_forks=8)).rollout_paths():
            weights[tuple(node.output[0] for node in path)] += weight / (4 * 1500)
    assert len(weights) == 15
    for tokens, weight in weights.items():
        chance = math.prod(CHANCES[token] for token in tokens)
        assert weight == pytest.approx(chance, abs=3 * math.sqrt(chance / (4 * 1500)))


async def test_late_forks_add_turns_near_the_end_and_no_more_than_their_limit():
    async def turns_by_depth(late_forks):
        trees = [await dice_tree(seed, turns=12, late_forks=late_forks) for seed in range(40)]
        return Counter(len(tree.path(node.id)) for tree in trees for node in tree.nodes)

    plain, doubled, late = [await turns_by_depth(late_forks) for late_forks in (1, 2, 8)]
    assert late[1] == plain[1] and late[12] > 4 * plain[12]
    assert 1.5 * plain[12] < doubled[12] < 2.5 * plain[12]


class Wavering:
    """A policy over whole calls, sampled token by token: it indexes, reads one of three chunks, and answers."""

    def __init__(self, reads=None):
        self.generated = 0
        self.reads = reads or [call("readChunk", chunk_id=each) for each in (0, 0, 1, 2)]

    async def complete(self, request):
        renderer, chance = renderer_for(), random.Random(request.seed)
        calls = {
            2: [call("buildIndex")],
            4: self.reads,
            6: [call("finish", answer=each) for each in "BBBA"],
        }[len(request.messages)]
        header = renderer.codec.encode("<|im_start|>assistant\n")
        start = max(at for at in range(len(request.token_ids)) if list(request.token_ids[at:][: len(header)]) == header)
        written, logprobs = list(request.token_ids[start + len(header) :]), []
        while len(logprobs) < request.max_tokens and renderer.end_id not in written:
            options = [[*renderer.codec.encode(each), renderer.end_id] for each in calls]
            following = [each[len(written)] for each in options if each[: len(written)] == written]
            allowed = [token for token in following if token not in request.banned_ids]
            written.append(chance.choice(allowed))
            logprobs.append(math.log(allowed.count(written[-1]) / len(allowed)))
        self.generated += len(logprobs)
        return Completion(written[-len(logprobs) :], logprobs, 0.0)


@pytest.fixture
async def trees(task):
    runner = make_runner(rollout=DISTINCT | {"initial": 6, "extra": 6})
    return [await runner.train(task, Wavering(), step) for step in range(12)]


def test_no_branch_repeats_its_action_and_the_metrics_count_every_rollout(trees):
    queries = list(map(summarize, trees))
    assert {query.rollouts for query in queries} == {6, 12}
    assert all(query.has_signal == (query.rollouts == 12) for query in queries)
    assert tree_metrics(queries)["branches"] > 2 and tree_metrics(queries)["repeated_branch_share"] == 0
    assert episode_metrics(queries, FEW_TOOLS)["accuracy"] == pytest.approx(0.75, abs=0.12)
    assert all(sum(node.message.calls[0].name == "buildIndex" for node in tree.nodes) == 1 for tree in trees)


async def test_with_fork_tools_all_rollouts_share_the_other_turns_which_get_no_credit(task):
    runner = make_runner(rollout=DISTINCT | {"initial": 12, "fork_tools": ["finish"]})
    trees = [await runner.train(task, Wavering(), step) for step in range(12)]

    for tree in trees:
        assert [node.message.calls[0].name for node in tree.nodes[:2]] == ["buildIndex", "readChunk"]
        assert {node.message.calls[0].name for node in tree.nodes[2:]} == {"finish"}
        for segment in tree.segments:
            for node, advantage in zip(tree.turns_of(segment), segment.turn_advantages, strict=True):
                assert bool(advantage) == (node.id >= 2 and tree.has_signal)
    assert len({tree.nodes[1].output for tree in trees}) == 3
    assert episode_metrics(list(map(summarize, trees)), FEW_TOOLS)["accuracy"] == pytest.approx(0.75, abs=0.1)


@pytest.mark.parametrize("faulty", [call("readChunk", chunk_id=99999), "No call."])
async def test_with_fork_tools_a_faulty_turn_still_forks_and_gets_the_blame(task, faulty):
    runner = make_runner(rollout=DISTINCT | {"initial": 12, "fork_tools": ["finish"]})
    policy = Wavering([faulty, call("readChunk", chunk_id=0)])
    trees = [await runner.train(task, policy, step) for step in range(12)]

    faulty_first = [tree for tree in trees if tree.nodes[1].tool_error or not tree.nodes[1].message.calls]
    assert 0 < len(faulty_first) < len(trees)
    for tree in trees:
        second_turns = [node for node in tree.nodes if node.parent == 0]
        assert len(second_turns) == (2 if tree in faulty_first else 1)
    for tree in faulty_first:
        advantages = {
            node.id: advantage
            for segment in tree.segments
            for node, advantage in zip(tree.turns_of(segment), segment.turn_advantages, strict=True)
        }
        assert advantages[1] < 0


def test_each_token_gets_the_advantages_that_plain_grpo_would_give_it_in_all(trees):
    for tree in trees:
        rollouts = [tree.path(episode.last_node) for episode in tree.episodes for _ in range(int(episode.samples))]
        expected, found = Counter(), Counter()
        for path, advantage in zip(rollouts, z_scores([path[-1].reward for path in rollouts]), strict=True):
            for node in path:
                for length in range(1, len(node.output) + 1):
                    expected[(*tree.prompt_ids(node.id), *node.output[:length])] += advantage
        for row, segment in zip(build_rows(tree), tree.segments, strict=True):
            fields, completions = row_fields(row, segment, "uid", renderer_for().stop_ids)
            tag = {"turn_advantages": segment.turn_advantages, "completions": completions}
            by_token = token_advantages(fields["response_mask"], tag)
            for place in torch.nonzero(fields["response_mask"])[:, 0].tolist():
                found[(*row.prompt, *row.response[: place + 1])] += float(by_token[place])
        assert found == pytest.approx(expected, abs=1e-5)


async def test_only_tokens_that_were_generated_are_counted(task):
    runner, policy = make_runner(rollout=DISTINCT), Wavering()
    tree = await runner.train(task, policy, 1)
    assert summarize(tree).sampled_tokens == policy.generated < sum(len(node.output) for node in tree.nodes)


def distinct_tree(*episodes):
    tree = Tree(task_id="t")
    for played, resamples, samples in episodes:
        tree = tree.with_episode(played, resamples, samples=samples)
    return tree


def test_a_tight_budget_keeps_the_large_advantages_and_scales_the_rest_to_their_mean():
    advantages, sums = (9.0, -2.0, 1.0, -0.5, 0.25, 0.0), Counter()
    for draw in range(4000):
        rows = [
            Segment(first_node=node, node=node, reward=draw, advantage=each, turn_advantages=(2 * each, 0))
            for node, each in enumerate(advantages)
        ]
        kept = within_budget(rows, 3)
        assert len(kept) == 3 and all(row.advantage and row.turn_advantages == (2 * row.advantage, 0) for row in kept)
        sums.update({row.node: row.advantage / 4000 for row in kept})
    assert [sums[node] for node in range(6)] == pytest.approx(advantages, abs=0.15)
    assert within_budget(rows, 5) == tuple(rows[:5])


def test_equal_rewards_give_no_signal_whatever_the_fractions():
    tree = distinct_tree((turns("SS", 0.7), None, 7.1), (turns("S", 0.7), 1, 0.3), (turns("SSS", 0.7), 0, 0.6))
    segments = assign_credit(tree, RolloutSettings(**DISTINCT))
    assert len(segments) == 6 and not any(segment.has_signal for segment in segments)


def test_fractions_of_healthy_rollouts_outweigh_one_that_made_no_call():
    silent = [turns("S", -0.5)[0].model_copy(update={"stop_reason": "no_call"})]
    tree = distinct_tree((silent, None, 1), *[(turns("S", 1), 0, 0.125)] * 56)
    assert [bool(symptom) for symptom in summarize(tree).symptoms] == [True] + [False] * 7


def test_the_means_weigh_each_path_by_its_fraction_of_the_rollouts():
    metrics = episode_metrics([summarize(distinct_tree((turns("S", 1), None, 7.5), (turns("S", 0), 0, 0.5)))], ())
    assert (metrics["reward"], metrics["episodes"]) == (7.5 / 8, 8)


def test_turns_that_scored_rollouts_share_with_an_unscored_one_still_train():
    tree = distinct_tree((turns("S", 0), None, 3), (turns("Ss", None), 0, 1), (turns("s", 1), 2, 3))
    advantages = {
        (each.first_node, each.node): each.advantage for each in assign_credit(tree, RolloutSettings(**DISTINCT))
    }
    assert advantages == pytest.approx({(0, 0): -2.7386, (1, 1): 2.7386, (3, 3): 2.7386}, abs=1e-3)


def test_a_query_with_extra_rollouts_weighs_no_more_in_the_means():
    def ended(reward):
        return [turn.model_copy(update={"correct": bool(reward)}) for turn in turns("S", reward)]

    easy, mixed = distinct_tree((ended(1), None, 8)), distinct_tree((ended(1), None, 8), (ended(0), 0, 8))
    assert episode_metrics([summarize(easy), summarize(mixed)], ())["accuracy"] == 0.75


async def test_the_papers_branches_are_counted_where_they_repeat(task):
    tree = await make_runner(rollout={"initial": 2, "branching": "random"}).train(task, Wavering(), 1)
    repeats = [
        tree.own_turns(each)[0].output == tree.nodes[tree.episodes[each].resamples].output for each in tree.branches()
    ]
    assert 0.5 <= tree_metrics([summarize(tree)])["repeated_branch_share"] == sum(repeats) / len(repeats)


def test_a_users_rule_may_give_each_turn_its_own_advantage():
    tree = tree_of(turns("SsS"), turns("Ss", 1))
    segments = assign_credit(tree, RolloutSettings(credit="tests.support.own_strategies:by_depth"))
    assert [(each.advantage, each.turn_advantages) for each in segments] == [(1.5, (1, 2)), (3, (3,)), (1.5, (1, 2))]
    with pytest.raises(UserError, match="gave 3 advantages for a segment of 2 turns"):
        assign_credit(tree, RolloutSettings(credit="tests.support.own_strategies:one_turn_too_many"))
