#!/usr/bin/env bash
# Makes .venv for training on a CPU, with the extras named (default: train). A second run finds nothing to do.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

extras=${1:-train}
stamp=.venv/installed-$extras.txt
wanted="$PWD $(cat pyproject.toml constraints.txt | cksum)"
if [[ -f $stamp && $(<"$stamp") == "$wanted" ]]; then
    exit 0
fi

if [[ ! -x .venv/bin/python ]]; then
    for python in ${PYTHON:-python3 python3.12 python3.11} ""; do
        if [[ -z $python ]]; then
            echo "Python 3.11 or 3.12 is needed. Name one with PYTHON=/path/to/python." >&2
            exit 2
        fi
        if command -v "$python" >/dev/null && "$python" -c 'import sys; sys.exit(sys.version_info[:2] not in ((3, 11), (3, 12)))'; then
            break
        fi
    done
    "$python" -m venv .venv
fi
echo "Installing contextpilot[$extras] into .venv, which takes a few minutes; the log is .venv/install.log"
if ! .venv/bin/python -m pip install --no-compile --constraint constraints.txt --editable ".[$extras]" \
    >.venv/install.log 2>&1; then
    tail -n 30 .venv/install.log >&2
    exit 1
fi
# pip would compile on one core, and the packages' own tests too. Some ship files that are not meant to compile.
.venv/bin/python -m compileall -q -j 0 -x '/(tests?|examples)/|/transformers/models/[^/]+/mod(eling|ular)_' .venv/lib \
    >>.venv/install.log 2>&1 || echo "Some files did not compile; Python reads those as source." >>.venv/install.log
echo "$wanted" >"$stamp"
