#!/usr/bin/env bash
# Another name for run_qwen3-8b.sh, whose default data is LongBench-v2.
exec bash "$(dirname "${BASH_SOURCE[0]}")/run_qwen3-8b.sh" "$@"
