#!/usr/bin/env bash
# Installs what the tests need, then runs lint, types and tests. `--full` adds the slow checks.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

case "${1:-}" in
    "") marks="not full" ;;
    --full) marks="" ;;
    *) echo "usage: sh/test.sh [--full]" >&2 && exit 2 ;;
esac

bash sh/install.sh train,test
bash sh/install_vllm_contract.sh
bash sh/install_chat_templates.sh
bash sh/install_opensearch.sh
bash sh/install_search_clients.sh
bash sh/install_browser.sh
PATH=$PWD/.venv/bin:$PATH

ruff check .
ruff format --check .
mypy
lint-imports

# The trainer's launches take as long as all the rest, so the two run side by side, on a thread each.
export CONTEXTPILOT_CPU_THREADS=1 OMP_NUM_THREADS=1
log=$(mktemp) failed=0
env --default-signal=INT pytest -q tests/training -m "$marks" --durations 5 >"$log" 2>&1 &
launches=$!
trap '[[ -z $launches ]] || kill -INT "$launches" 2>/dev/null; rm -f "$log"' EXIT

# In a process of their own, since verl behaves differently once it can import vLLM.
PYTHONPATH=.runtime/vllm pytest -q tests/vllm_contract || failed=1
pytest -q --ignore tests/vllm_contract --ignore tests/training -m "$marks" --durations 5 || failed=1
if [[ -z $marks ]]; then
    bash sh/check_env.sh || failed=1
    bash sh/check_install.sh --train || failed=1
fi
echo "=== tests/training ==="
wait "$launches" || failed=1
launches=
cat "$log"
exit "$failed"
