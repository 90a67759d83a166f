"""A search server of the benchmark's own, on a free loopback port."""

import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.speed.english import ROOT, run_script


@contextmanager
def search_server() -> Iterator[int]:
    """Its port. It is the one in ES_HOME, or else conda-forge's OpenSearch, which is installed if it is missing."""
    if not (home := os.environ.get("ES_HOME")):
        run_script("install_opensearch.sh")
        home = str(ROOT / ".runtime/opensearch/libexec/opensearch")
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
    # Root's server runs as another user, who must be able to enter the folder.
    with tempfile.TemporaryDirectory(prefix="contextpilot-benchmark-", dir="/var/tmp") as folder:
        Path(folder).chmod(0o755)
        environment = os.environ | {
            "ENV_FILE": os.devnull,
            "ES_HOME": home,
            "ES_PORT": str(port),
            "ES_DATA_DIR": folder,
            # The optimizing compiler would take a core from whichever side runs first.
            "ES_JAVA_OPTS": "-Xms1g -Xmx1g -XX:TieredStopAtLevel=1",
        }
        try:
            run_script("start_elasticsearch.sh", environment=environment)
            yield port
        finally:
            run_script("start_elasticsearch.sh", "stop", environment=environment)
