"""Which nodes of a Ray cluster do what."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


@dataclass(frozen=True)
class ClusterNode:
    id: str
    address: str
    resources: dict[str, float]

    def __str__(self) -> str:
        return f"{self.address} ({self.id[:8]})"

    def has(self, resource: str) -> float:
        return self.resources.get(resource, 0)


def live_nodes() -> list[ClusterNode]:
    nodes = [
        ClusterNode(node["NodeID"], node["NodeManagerAddress"], node["Resources"])
        for node in ray.nodes()
        if node["Alive"]
    ]
    return sorted(nodes, key=lambda node: (node.address, node.id))


def agent_nodes(nodes: Sequence[ClusterNode], choice: str) -> list[ClusterNode]:
    """`choice` is `contextpilot.training.agent_nodes`. A head that offers no CPUs wants no work."""
    if choice in ("any", "cpu"):
        return [node for node in nodes if node.has("CPU") and not (choice == "cpu" and node.has("GPU"))]
    return [node for node in nodes if node.has(choice)]


def on_node(node_id: str) -> dict[str, Any]:
    """Ray's options for this node and no other. No CPU is booked, since verl's ranks may hold them all."""
    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, soft=False)}
