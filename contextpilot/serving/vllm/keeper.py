"""Runs a command for as long as its own input stays open, then ends all of that command's processes.

The input is a pipe from the run. The kernel closes it however the run ends, SIGKILL included.
"""

import os
import select
import subprocess
import sys

from contextpilot.stopping import owning_processes

_POLL_SECONDS = 0.1


def main(command: list[str]) -> int:
    with owning_processes():
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        while (code := child.poll()) is None:
            if select.select([sys.stdin], [], [], _POLL_SECONDS)[0] and not os.read(sys.stdin.fileno(), 1):
                return 0
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
