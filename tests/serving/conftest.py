import asyncio
import json
import shlex
import socket
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from contextpilot.settings import Settings
from tests.support.commands import ROOT
from tests.support.serving import paper_model
from tests.support.tokenizers import renderer_for


class StandIn:
    def __init__(self, folder):
        self.folder = folder
        python = folder / "python"
        python.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m tests.serving.stand_in_vllm "$@"\n')
        python.chmod(0o755)
        with ExitStack() as stack:
            ports = [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(2)]
        self._serve = {
            "model": paper_model(folder / "model"),
            "python": str(python),
            "log_file": str(folder / "logs" / "vllm.log"),
            "ready_timeout": 120,
            "port": ports[0],
            "meeting_port": ports[1],
        }

    def settings(self, **serve):
        return Settings(serve=self._serve | serve)

    def node(self, rank, nodes=2, **serve):
        return self.settings(nodes=nodes, head_host="127.0.0.1", node_rank=rank, **serve)

    async def record(self, rank=0):
        path = Path(self.folder / f"{rank}.json")
        async with asyncio.timeout(120):
            while not path.exists():
                await asyncio.sleep(0.02)
        return json.loads(path.read_text())

    async def alive(self, rank=0):
        """Of its keeper, itself and its core."""
        return [pid for pid in (await self.record(rank))["pids"] if _is_running(pid)]


def _is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    monkeypatch.setenv("RECORDS", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    return StandIn(tmp_path)


@pytest.fixture
def renderer():
    return renderer_for()
