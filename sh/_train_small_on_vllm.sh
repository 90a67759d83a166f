#!/usr/bin/env bash
# Trains a small model for 3 steps through sh/run_qwen3-8b.sh, and checks that vLLM followed the trainer's weights.
# It runs in the active environment, for sh/check_vllm.sh and sh/check_gpu.sh. Its arguments are Hydra overrides.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/_contextpilot.sh"
source "$root/sh/_stage.sh"

work=$PWD/runs/check_vllm
# A .env file is for the user's real runs.
export ENV_FILE=${ENV_FILE:-/dev/null}
# With neither cut, the sampler and the trainer describe the same distribution.
export ROLLOUT_TOP_P=${ROLLOUT_TOP_P:-1} ROLLOUT_TOP_K=${ROLLOUT_TOP_K:--1} ROLLOUT_TEMPERATURE=${ROLLOUT_TEMPERATURE:-1}
export TOTAL_TRAINING_STEPS=${TOTAL_TRAINING_STEPS:-3} TRAIN_BATCH_SIZE=${TRAIN_BATCH_SIZE:-4} SAVE_FREQ=${SAVE_FREQ:-1}
export N_ROLLOUT=${N_ROLLOUT:-4} MAX_SAMPLES_PER_TRAJECTORY=${MAX_SAMPLES_PER_TRAJECTORY:-3}
export CONTEXTPILOT_SNAPSHOT_BUDGET=${CONTEXTPILOT_SNAPSHOT_BUDGET:-24}

own_tasks=${TRAIN_FILE:-${TRAIN_INDEX:-${DATA_DIR:-}}}
if [[ (-z $own_tasks || -z ${MODEL_PATH:-}) && ! -f $work/tasks/val.parquet ]]; then
    stage contextpilot data synth "$work/tasks" agent=tiny contextpilot.synth.train_tasks=576 contextpilot.synth.val_tasks=8
fi
if [[ -z $own_tasks ]]; then
    export DATA_DIR=$work/tasks
elif [[ -z ${DATA_DIR:-} ]]; then
    export VAL_FILE=${VAL_FILE:-$own_tasks}
fi
if [[ -z ${MODEL_PATH:-} ]]; then
    export MODEL_PATH=$work/model/sft/final
    # A short warm start: enough to make valid calls, too little to be always right.
    [[ -d $MODEL_PATH ]] || stage env -u MODEL_PATH -u TRAIN_FILE -u TRAIN_INDEX -u TOTAL_TRAINING_STEPS -u TOTAL_EPOCHS \
        -u SAVE_FREQ -u GPUS_PER_NODE -u NNODES -u PREFLIGHT_ONLY \
        DATA_DIR="$work/tasks" SAVE_DIR="$work/model" MONITOR_DIR="$work/model" TRAIN_BATCH_SIZE=6 \
        contextpilot sft recipe=quickstart
fi

# A check that was cut short resumes. One that has ended makes way for a new one.
number=1
while [[ -d $work/run$number/saved/final ]]; do
    number=$((number + 1))
done
export SAVE_DIR=${SAVE_DIR:-$work/run$number/saved} MONITOR_DIR=${MONITOR_DIR:-$work/run$number/monitor}

small=(agent=tiny contextpilot.training.optimizer_steps=2 actor_rollout_ref.actor.optim.lr=1e-4 data.val_max_samples=8)
[[ -n ${ES_HOST:-}${ES_PORT:-} ]] || small+=(contextpilot.search.backend=embedded)
for argument in "$@"; do
    # Each flag, such as --cfg, prints something in place of a run.
    [[ $argument != -* ]] || exec bash "$root/sh/run_qwen3-8b.sh" "${small[@]}" "$@"
done
stage bash "$root/sh/run_qwen3-8b.sh" "${small[@]}" "$@"
[[ ! ${PREFLIGHT_ONLY:-} =~ ^([1tTyY]) ]] || exit 0

settings=$(mktemp)
trap 'rm -f "$settings"' EXIT
stage bash "$root/sh/run_qwen3-8b.sh" "${small[@]}" "$@" --cfg job --resolve >"$settings"
python -m contextpilot.training.servers.verdict "$settings"
