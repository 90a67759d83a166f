#!/usr/bin/env bash
# Puts the trl wheel in .runtime/trl, for the real chat templates that it ships and the tests read.
# It stays out of .venv: verl imports any trl that it finds, and fails on this one.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

version=1.20.0
if [[ ! -d .runtime/trl/trl-$version.dist-info ]]; then
    .venv/bin/python -m pip install --quiet --no-deps --no-compile --upgrade --target .runtime/trl "trl==$version"
fi
