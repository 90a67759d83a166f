#!/usr/bin/env bash
# Checks a GPU machine in minutes, with no download, and prints the settings to use. docs/planning.md has the details.
# Its first part needs only torch and transformers. PYTHON names the interpreter.
set -euo pipefail
root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"

candidates=(python python3 "$root/.venv/bin/python")
[[ -z ${PYTHON:-} ]] || candidates=("$PYTHON")
has_libraries='import importlib.util as u, sys; sys.exit(not (u.find_spec("torch") and u.find_spec("transformers")))'
for python in "${candidates[@]}"; do
    if command -v "$python" >/dev/null && "$python" -c "$has_libraries"; then
        export PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH}
        exec "$python" -u "$root/benchmarks/gpu_check.py" "$@"
    fi
done
echo "Nothing was checked: found no torch and transformers in ${candidates[*]}." \
    "Activate the agent_rl environment, or run: pip install torch 'transformers>=5'" >&2
exit 2
