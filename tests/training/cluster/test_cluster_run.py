"""A Ray cluster of two nodes on this machine, started with none of the run's variables."""

import json
import re
import secrets
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.commands import files_holding, logged_steps, recipe, run, start
from tests.support.openai_server import OpenAIServer

pytestmark = pytest.mark.full

KEY = "sk-only-the-driver-has-it"
ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0, "RAY_USAGE_STATS_ENABLED": 0, "GLOO_SOCKET_IFNAME": "lo"}
# `ray start` refuses to join a second node while it is held to loopback.
TWO_NODES = """
import signal
from ray.cluster_utils import Cluster
from contextpilot.stopping import owning_processes

with owning_processes() as signals:
    cluster = Cluster(shutdown_at_exit=False)
    each = {"node_ip_address": "127.0.0.1", "include_dashboard": False}
    cluster.add_node(num_cpus=6, num_gpus=1, **each)
    cluster.add_node(num_cpus=2, num_gpus=0, **each)
    signals.catch()
    print("ready at", cluster.address, flush=True)
    signal.pause()
"""
WHERE_ACTORS_RAN = """
import json, ray
ray.init()
has_gpu = {node["NodeID"]: "GPU" in node["Resources"] for node in ray.nodes()}
actors = ray._private.state.actors().values()
print(json.dumps([(a["ActorClassName"], a["State"], has_gpu[a["Address"]["NodeID"]]) for a in actors]))
"""


@pytest.fixture(scope="module")
def cluster():
    """The variables with which a command finds it."""
    # Not under pytest's folder, since a socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="ray") as home:
        # Without this file, Ray asks cloud metadata addresses.
        (Path(home) / "ray_bootstrap_config.yaml").write_text("{}")
        shared = ON_LOOPBACK | {"RAY_TMPDIR": home, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
        with start(sys.executable, "-c", TWO_NODES, cwd=home, HOME=home, **shared) as nodes:
            nodes.wait_until(lambda: "ready at" in nodes.output)
            yield shared | {"RAY_ADDRESS": re.search(r"ready at (\S+)", nodes.output)[1]}


@pytest.fixture
def launch(tmp_path, tasks, warm_model, cluster):
    with OpenAIServer(key=KEY) as judge:
        variables = cluster | {
            "MODEL_PATH": warm_model,
            "DATA_DIR": tasks,
            "MONITOR_DIR": "watched",
            "TRAIN_BATCH_SIZE": 2,
            "TOTAL_TRAINING_STEPS": 2,
            "CONTEXTPILOT_SNAPSHOT_BUDGET": 24,
            "CONTEXTPILOT_GRADER": "auto",
            "OPENAI_BASE_URL": judge.url,
            "OPENAI_MODEL": judge.model,
            "OPENAI_API_KEY": KEY,
        }
        small = ("device=cpu", "agent=tiny", "contextpilot.training.agent_nodes=cpu")
        # Over TCP, torch would listen on every interface and ask DNS for its peer's name.
        small += (f"+ray_kwargs.ray_init.runtime_env.env_vars.DIST_INIT_METHOD=file://{tmp_path}/rendezvous",)
        yield lambda *overrides, **others: recipe(*small, *overrides, cwd=tmp_path, **variables | others)


def test_agent_workers_run_on_the_cpu_node_and_the_policy_on_the_other(launch, cluster, tmp_path):
    output = launch("actor_rollout_ref.rollout.agent.num_workers=2").stdout
    steps = logged_steps(tmp_path / "watched")
    assert [step["rollout/unscored"] for step in steps] == [0, 0]
    assert steps[0]["services/judge/calls"] > 0

    listed = run(sys.executable, "-c", WHERE_ACTORS_RAN, cwd=tmp_path, **cluster).stdout
    actors = json.loads(next(line for line in listed.splitlines() if line.startswith("[[")))
    on_gpu_node = {name: [there for other, _, there in actors if other == name] for name, _, _ in actors}
    assert on_gpu_node["AgentWorker"] == [False, False]
    assert on_gpu_node["EmbeddedServer"] == [True]
    assert [places for name, places in on_gpu_node.items() if "WorkerDict" in name] == [[True]]
    assert {state for _, state, _ in actors} == {"DEAD"}
    assert KEY not in output
    assert files_holding(KEY, tmp_path, Path(cluster["RAY_TMPDIR"])) == []


def test_preflight_looks_from_the_nodes_and_lists_what_the_cluster_lacks(launch):
    process = launch(check=False, PREFLIGHT_ONLY=1, NNODES=2, OPENAI_API_KEY="sk-wrong")
    assert process.returncode == 2
    assert "The run needs 2 nodes (NNODES)" in process.stdout
    assert any("On the node" in line and "OPENAI_API_KEY" in line for line in process.stdout.splitlines())
    assert "sk-wrong" not in process.stdout
