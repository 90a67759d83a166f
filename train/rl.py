"""The same as `contextpilot train`, for job launchers that want a script: `python train/rl.py key=value ...`."""

import sys

from contextpilot.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
