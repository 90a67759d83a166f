#!/usr/bin/env bash
# Puts the official vLLM wheel in .runtime/vllm for tests/vllm_contract. It imports on CPU, but cannot run a model.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

target=.runtime/vllm
# vLLM's own requirements would bring a second torch and CUDA. These are what its imports need beyond .venv.
packages=(
    vllm==0.24.0
    apache-tvm-ffi==0.1.9
    cbor2==6.3.0
    einops==0.8.2
    jmespath==1.1.0
    llguidance==1.7.6
    model-hosting-container-standards==0.1.16
    openai-harmony==0.0.8
    partial-json-parser==0.2.1.1.post7
    prometheus-fastapi-instrumentator==8.1.0
    py-cpuinfo==9.0.0
    pybase64==1.5.3
    uvloop==0.24.0
    watchfiles==1.3.0
    xgrammar==0.2.3
)

if [[ ! -x .venv/bin/python ]]; then
    echo "There is no .venv yet: sh/test.sh creates it." >&2
    exit 1
fi

# Written last, so that an interrupted install is done again.
stamp=$target/installed.txt
wanted="$(.venv/bin/python --version) ${packages[*]}"
if [[ -f $stamp && $(<"$stamp") == "$wanted" ]]; then
    exit 0
fi

rm -rf "$target"
.venv/bin/python -m pip install --quiet --no-deps --no-compile --target "$target" "${packages[@]}"
echo "$wanted" >"$stamp"
