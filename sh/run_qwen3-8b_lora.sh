#!/usr/bin/env bash
# Trains Qwen3-8B with LoRA on one GPU, or two with GPUS_PER_NODE=2.
# Settings: configs/train/, then .env, the environment, and the Hydra overrides given here.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/_contextpilot.sh"
exec contextpilot train recipe=qwen3-8b-lora "$@"
