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
PATH=$PWD/.venv/bin:$PATH

ruff check .
ruff format --check .
mypy
lint-imports
if [[ -z $marks ]]; then
    bash sh/check_env.sh
    bash sh/check_install.sh --train
fi
# In a process of their own, since verl behaves differently once it can import vLLM.
PYTHONPATH=.runtime/vllm pytest -q tests/vllm_contract
pytest -q --ignore tests/vllm_contract -m "$marks" --durations 8
