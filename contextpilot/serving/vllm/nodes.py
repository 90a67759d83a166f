"""Finds the head's address, and whether this node is the head."""

import ipaddress
import socket

import psutil

from contextpilot.errors import UserError
from contextpilot.settings.policy import ServeSettings


def is_head(serve: ServeSettings) -> bool:
    if serve.node_rank is not None:
        return serve.node_rank == 0
    return is_own_address(head_address(serve))


def head_address(serve: ServeSettings) -> str:
    if not serve.head_host:
        raise UserError(f"VLLM_NNODES={serve.nodes} needs VLLM_HEAD_HOST, the address of the node with rank 0.")
    try:
        found = socket.getaddrinfo(serve.head_host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise UserError(f"VLLM_HEAD_HOST={serve.head_host} is no address or known name ({error}).") from error
    # The same choice on every node, in whatever order each resolver answers: IPv4 first.
    address = min((family != socket.AF_INET, str(address[0])) for family, *_, address in found)[1]
    # Debian and Ubuntu resolve a machine's own name so.
    if ipaddress.ip_address(address).is_loopback and serve.node_rank is None:
        raise UserError(
            f"VLLM_HEAD_HOST={serve.head_host} is {address} here, which no other node can reach. Give the head's "
            "network address, or VLLM_NODE_RANK if the nodes share this machine."
        )
    return address


def is_own_address(address: str) -> bool:
    # An interface lists one loopback address and answers to them all.
    return address.startswith("127.") or any(
        entry.address == address for entries in psutil.net_if_addrs().values() for entry in entries
    )
