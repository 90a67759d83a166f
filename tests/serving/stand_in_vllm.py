"""Stands in for `vllm serve`. STAND_IN names a fault, and it tells how it was started in the folder RECORDS."""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from tests.support.openai_server import OpenAIServer, sampled

parser = argparse.ArgumentParser(allow_abbrev=False)
for option in ("--host", "--port", "--served-model-name", "--data-parallel-start-rank"):
    parser.add_argument(option)
arguments, _ = parser.parse_known_args()
behaviour = os.environ.get("STAND_IN")

# Like an engine core, but harder to find.
core = subprocess.Popen(["sleep", "600"], start_new_session=True)
record = Path(os.environ["RECORDS"]) / f"{arguments.data_parallel_start_rank or 0}.json"
record.with_suffix(".part").write_text(
    json.dumps({"pids": [os.getppid(), os.getpid(), core.pid], "argv": sys.argv, "environment": dict(os.environ)})
)
record.with_suffix(".part").rename(record)

if behaviour == "dies":
    print(f"ValueError: the real cause, {os.environ.get('VLLM_API_KEY')}", *["a frame"] * 50, "the last line", sep="\n")
    sys.exit(3)
if behaviour == "deaf":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if behaviour == "stalls" or not arguments.port:
    print("still loading")
    time.sleep(600)


def name_the_replica(request):
    return sampled([int(request.headers.get("x-data-parallel-rank", 99))])


address, key = (arguments.host, int(arguments.port)), os.environ.get("VLLM_API_KEY")
with OpenAIServer(name_the_replica, key=key, model=arguments.served_model_name, address=address):
    time.sleep(600)
