from types import SimpleNamespace

import pytest

from contextpilot.settings import Settings
from contextpilot.training.cluster.nodes import ClusterNode, agent_nodes
from contextpilot.training.cluster.placement import resource_problems
from contextpilot.training.config import compose_train
from contextpilot.training.manager import WorkerAffinity, share_of

HEAD = ClusterNode("head", "10.0.0.1", {})
GPUS = ClusterNode("gpus", "10.0.0.2", {"CPU": 64, "GPU": 8})
CPUS = ClusterNode("cpus", "10.0.0.3", {"CPU": 32})
TAGGED = ClusterNode("tagged", "10.0.0.4", {"CPU": 28, "GPU": 8, "agents": 1})
NODES = [HEAD, GPUS, CPUS, TAGGED]


@pytest.mark.parametrize(
    ("choice", "chosen"), [("any", [GPUS, CPUS, TAGGED]), ("cpu", [CPUS]), ("agents", [TAGGED]), ("misspelt", [])]
)
def test_the_setting_chooses_the_agents_nodes(choice, chosen):
    assert agent_nodes(NODES, choice) == chosen


@pytest.mark.parametrize(
    ("nodes", "free", "problem"),
    [
        (2, {"CPU": 120, "GPU": 16}, None),
        (3, {"CPU": 120, "GPU": 16}, "needs 3 nodes (NNODES) with 8 GPUs (GPUS_PER_NODE) and 28 CPUs each"),
        (2, {"CPU": 120, "GPU": 15}, "books 16 GPUs, and the cluster has 15 free"),
        (2, {"CPU": 48, "GPU": 16}, "CPUs, and the cluster has 48 free"),
    ],
)
def test_a_cluster_that_verl_would_wait_on_for_ever_is_refused(nodes, free, problem):
    found = resource_problems(compose_train([f"trainer.nnodes={nodes}"]), NODES, free)
    assert [problem in text for text in found] == ([True] if problem else [])


def test_a_question_keeps_its_worker_and_new_ones_even_out_the_batch():
    def assign(questions):
        return homes.assign([SimpleNamespace(question=question, answer="") for question in questions])

    homes = WorkerAffinity(3)
    assert assign("aabcd") == [0, 0, 1, 2, 1]
    assert assign("ebdfg") == [0, 1, 1, 2, 0]


def test_the_workers_share_each_endpoints_concurrency():
    share = share_of(Settings(judge={"concurrency": 20}, embeddings={"concurrency": 2}), 8)
    assert (share.judge.concurrency, share.compression.concurrency, share.embeddings.concurrency) == (2, 4, 1)
