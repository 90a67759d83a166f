#!/usr/bin/env bash
# Shows that the pins of agent_rl_env.yml resolve together for Linux x86_64. It installs none of them.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

environment=agent_rl_env.yml
work=$PWD/.runtime/check_env
mkdir -p "$work"

if [[ ! -x $work/tools/bin/uv ]]; then
    python3 -m venv --clear "$work/tools"
    "$work/tools/bin/python" -m pip install --quiet uv==0.13.15 pyyaml==6.0.5
fi

"$work/tools/bin/python" - "$environment" "$work" <<'PYTHON'
import sys
from pathlib import Path

import yaml

environment = yaml.safe_load(Path(sys.argv[1]).read_text())
work = Path(sys.argv[2])
*conda_packages, pip_section = environment["dependencies"]
(work / "requirements.in").write_text("\n".join(pip_section["pip"]))
(work / "conda.yml").write_text(yaml.safe_dump({**environment, "dependencies": conda_packages}))
PYTHON

python_version=$(sed -n 's/^- python=//p' "$work/conda.yml")
# uv would prefer the versions of an earlier result, which a new user does not have.
rm -f "$work/requirements.txt"
"$work/tools/bin/uv" pip compile --quiet --no-header --no-annotate --python "$work/tools/bin/python" \
    --python-version "$python_version" --python-platform x86_64-manylinux_2_28 \
    --output-file "$work/requirements.txt" "$work/requirements.in"
echo "pip: resolved $(grep -c == "$work/requirements.txt") packages, listed in .runtime/check_env/requirements.txt"

export CONDA_SUBDIR=linux-64 CONDA_OVERRIDE_GLIBC=2.28
if command -v micromamba >/dev/null; then
    solver=(micromamba create --yes --platform linux-64)
elif command -v conda >/dev/null; then
    solver=(conda env create)
else
    echo "conda: NOT CHECKED, since neither micromamba nor conda is on PATH"
    exit 0
fi
if ! "${solver[@]}" --dry-run --prefix "$work/unused" --file "$work/conda.yml" >"$work/conda.log" 2>&1; then
    cat "$work/conda.log" >&2
    exit 1
fi
echo "conda: resolved by ${solver[0]}, listed in .runtime/check_env/conda.log"
