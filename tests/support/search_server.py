"""A real OpenSearch for the tests, started once a session through sh/start_elasticsearch.sh.

Import the `search_server` fixture into a conftest, or call `shared_server()`.
"""

import atexit
import json
import os
import socket
import subprocess
import tempfile
import urllib.request
from functools import cache
from pathlib import Path

import pytest

from contextpilot.documents.chunks import Chunk

ROOT = Path(__file__).parents[2]
SCRIPT = ROOT / "sh/start_elasticsearch.sh"
OPENSEARCH_HOME = ROOT / ".runtime/opensearch/libexec/opensearch"


def chunks_of(texts):
    return [Chunk(number, text, 0, 0, "") for number, text in enumerate(texts)]


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def open_folder():
    """Root's server runs as another user, who cannot enter pytest's folders."""
    folder = Path(tempfile.mkdtemp(prefix="search tests ", dir="/var/tmp"))
    folder.chmod(0o755)
    return folder


class RealServer:
    """`start`, `stop` and `restart` block for seconds: from an event loop, use `asyncio.to_thread`."""

    def __init__(self):
        if not (OPENSEARCH_HOME / "jdk").is_dir():
            raise FileNotFoundError("OpenSearch is missing: run `bash sh/install_opensearch.sh`.")
        self.port = free_port()
        self.address = f"http://127.0.0.1:{self.port}"
        self.folder = open_folder()
        self.running = False
        self._environment = {
            "PATH": os.environ["PATH"],
            "ENV_FILE": os.devnull,
            "ES_HOME": str(OPENSEARCH_HOME),
            "ES_PORT": str(self.port),
            "ES_DATA_DIR": str(self.folder),
            "ES_JAVA_OPTS": "-Xms512m -Xmx512m -XX:TieredStopAtLevel=1",
        }
        # Its input ends when we do, so even a session that is killed leaves no server.
        self._janitor = subprocess.Popen(
            ["bash", "-c", 'read -r; bash "$0" stop && rm -rf "$ES_DATA_DIR"', SCRIPT],
            env=self._environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def start(self):
        output = self._script()
        self.running = True
        return output

    def stop(self):
        self.running = False
        return self._script("stop")

    def restart(self):
        self.stop()
        self.start()

    def close(self):
        self._janitor.communicate()

    def request(self, method, path, body=None):
        """The reply's JSON. An error status raises `HTTPError`."""
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.address + path, data, {"content-type": "application/json"}, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as reply:
            return json.load(reply)

    def indexes(self, prefix=""):
        return sorted(self.request("GET", f"/{prefix}*/_alias?expand_wildcards=open,closed"))

    def _script(self, *arguments):
        done = subprocess.run(["bash", SCRIPT, *arguments], env=self._environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout


@cache
def _the_server():
    server = RealServer()
    atexit.register(server.close)
    return server


def shared_server():
    """Running, even if an earlier test left it stopped."""
    server = _the_server()
    if not server.running:
        server.start()
    return server


@pytest.fixture
def search_server():
    return shared_server()
