"""A Ray cluster of two nodes on this machine, started as a user would and with none of the run's variables."""

import contextlib
import json
import socket
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.commands import files_holding, logged_steps, recipe, run, start
from tests.support.openai_server import OpenAIServer

pytestmark = pytest.mark.full

KEY = "sk-only-the-driver-has-it"
ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0, "RAY_USAGE_STATS_ENABLED": 0, "GLOO_SOCKET_IFNAME": "lo"}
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
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # Not under pytest's folder, since a socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="ray") as home, contextlib.ExitStack() as nodes:
        # Without this file, Ray asks cloud metadata addresses.
        (Path(home) / "ray_bootstrap_config.yaml").write_text("{}")
        shared = ON_LOOPBACK | {"RAY_TMPDIR": home, "RAY_AUTH_MODE": "disabled"}
        each = ("ray", "start", "--block", "--node-ip-address=127.0.0.1", "--object-store-memory=300000000")
        for role in (
            ("--head", f"--port={port}", "--include-dashboard=false", "--num-cpus=6", "--num-gpus=1"),
            (f"--address=127.0.0.1:{port}", "--num-cpus=2", "--num-gpus=0"),
        ):
            node = nodes.enter_context(start(*each, *role, cwd=home, HOME=home, PYTHONUNBUFFERED=1, **shared))
            node.wait_until(lambda node=node: "Ray runtime started" in node.output)
        yield shared | {"RAY_ADDRESS": f"127.0.0.1:{port}"}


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
