"""The same as `contextpilot sft`, for job launchers that want a script: `python train/sft.py key=value ...`."""

import sys

from contextpilot.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["sft", *sys.argv[1:]]))
