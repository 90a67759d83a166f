#!/usr/bin/env bash
# Sees that the report's tests have a Chromium: CHROMIUM, one on PATH, or else Debian's, which it installs as root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

if [[ -n ${CHROMIUM:-} ]]; then
    type -P "$CHROMIUM" >/dev/null && exit 0
    echo "CHROMIUM=$CHROMIUM is not a program." >&2
    exit 2
fi
for name in chromium chromium-browser google-chrome google-chrome-stable; do
    type -P "$name" >/dev/null && exit 0
done

if ((EUID != 0)) || ! type -P apt-get >/dev/null; then
    echo "The report's tests need Chromium or Chrome. Install one (on Debian: sudo apt-get install chromium)," \
        "or set CHROMIUM to its program." >&2
    exit 2
fi

echo "Installing the chromium package; the log is .runtime/chromium.log"
mkdir -p .runtime
export DEBIAN_FRONTEND=noninteractive
if ! { apt-get update && apt-get install --yes --no-install-recommends chromium fonts-dejavu-core; } \
    >.runtime/chromium.log 2>&1; then
    tail -n 30 .runtime/chromium.log >&2
    echo "Install Chromium or Chrome yourself, and put it on PATH or set CHROMIUM to its program." >&2
    exit 1
fi
