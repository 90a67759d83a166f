#!/usr/bin/env bash
# Puts Elasticsearch's clients 7 and 8 in .runtime/search-clients. The tests compare our requests with theirs.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

install() {
    local target=.runtime/search-clients/${1%%.*}
    if [[ ! -d $target/elasticsearch-$1.dist-info ]]; then
        .venv/bin/python -m pip install --quiet --no-deps --no-compile --upgrade --target "$target" \
            "elasticsearch==$1" "${@:2}"
    fi
}

install 7.17.13
install 8.19.3 "elastic-transport>=8.15.1,<9"
