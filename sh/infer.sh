#!/usr/bin/env bash
# The difficulty filter: bash sh/infer.sh [FILE.env] [key=value ...]. See docs/filtering.md.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/_contextpilot.sh"
exec contextpilot filter "$@"
