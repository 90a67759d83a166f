#!/usr/bin/env bash
# Puts conda-forge's OpenSearch and Java 17 in .runtime/opensearch, for the tests. A second run finds nothing to do.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

prefix=$PWD/.runtime/opensearch
server=opensearch=2.19.1
java=openjdk=17

# Written last, so that an interrupted install is done again.
stamp=$prefix/installed.txt
wanted="$prefix $server $java"
if [[ -f $stamp && $(<"$stamp") == "$wanted" ]]; then
    exit 0
fi

if ! conda=$(type -P micromamba || type -P mamba || type -P conda); then
    echo "The search tests need OpenSearch from conda-forge: put micromamba, mamba or conda on PATH." >&2
    exit 2
fi

echo "Installing OpenSearch into .runtime/opensearch; the log is .runtime/opensearch.log"
rm -rf "$prefix"
mkdir -p .runtime
options=(--yes --prefix "$prefix" --override-channels --channel conda-forge)
# The package depends on the newest Java, on which it does not start.
if ! { "$conda" create "${options[@]}" "$java" && "$conda" install "${options[@]}" --no-deps "$server"; } \
    >.runtime/opensearch.log 2>&1; then
    tail -n 30 .runtime/opensearch.log >&2
    exit 1
fi
# An official archive has both of these.
ln -s ../../lib/jvm "$prefix/libexec/opensearch/jdk"
mkdir -p "$prefix/libexec/opensearch/plugins"
echo "$wanted" >"$stamp"
