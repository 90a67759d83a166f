#!/usr/bin/env bash
# From a file of questions to a trained agent and its report. The same command resumes; docs/reader.md has the rest.
set -euo pipefail
if [[ $# -eq 0 || $1 == -* ]]; then
    echo "usage: sh/reader.sh TRAIN_FILE [key=value ...]" >&2
    exit 2
fi
command -v contextpilot >/dev/null || bash "$(dirname "${BASH_SOURCE[0]}")/install.sh"
source "$(dirname "${BASH_SOURCE[0]}")/_contextpilot.sh"
source "$root/sh/_stage.sh"

questions=$1
shift
recipe=reader
both=() for_split=() for_sft=() for_train=() for_eval=()
for argument in "$@"; do
    case $argument in
        -*) echo "sh/reader.sh takes overrides, and no flag such as $argument." >&2 && exit 2 ;;
        recipe=*) recipe=${argument#recipe=} ;;
        agent=* | device=*) both+=("$argument") ;;
        contextpilot.columns.*) for_split+=(--column "${argument#contextpilot.columns.}") ;;
        contextpilot.* | +contextpilot.* | ++contextpilot.*) both+=("$argument") && for_eval+=("$argument") ;;
        optim.* | model.* | engine.*) for_sft+=("$argument") ;;
        sft.*) for_sft+=("${argument#sft.}") ;;
        *) for_train+=("$argument") ;;
    esac
done

if [[ $recipe == reader ]]; then
    export ENV_FILE=${ENV_FILE:-/dev/null} # A .env file is for the user's GPU runs.
    for_train=(method=best_answers speed=fast "${for_train[@]}")
    for_eval=(contextpilot.serve.precision=auto "${for_eval[@]}")
fi

# Each command reads .env itself, but what this script exports beats that file. So the script reads it first.
from_env_file=$(python -c 'import os, shlex, sys
from contextpilot.errors import UserError
from contextpilot.settings.loading.environment import load_env_file
try:
    load_env_file()
except UserError as error:
    print(error, file=sys.stderr)
    sys.exit(2)
for name in os.environ.keys() & sys.argv[1:]:
    print(f"export {name}={shlex.quote(os.environ[name])}")' \
    OPENAI_BASE_URL CONTEXTPILOT_GRADER SAVE_DIR MONITOR_DIR TOKENIZER_PATH GEN_TP \
    DOCUMENT_TOKENS SFT_TASKS JOINED_TASKS RL_TASKS VAL_TASKS)
eval "$from_env_file"

[[ -n ${OPENAI_BASE_URL:-} ]] || export CONTEXTPILOT_GRADER=${CONTEXTPILOT_GRADER:-exact}
export SAVE_DIR=${SAVE_DIR:-runs/$recipe}
export MONITOR_DIR=${MONITOR_DIR:-$SAVE_DIR/monitor}
export TRAIN_INDEX='' INSTANCES_FILE='' POLICY_BASE_URL='' # Empty, since .env would fill in what is unset.
tasks=$SAVE_DIR/tasks

# The variables for sizes and steps are GRPO's.
sft=(env TRAIN_BATCH_SIZE= TOTAL_TRAINING_STEPS= TOTAL_EPOCHS= SAVE_FREQ= TRAIN_FILE="$tasks/warm_start"
    contextpilot sft recipe="$recipe" "${both[@]}" "${for_sft[@]}")
train=(env TRAIN_FILE="$tasks/train.parquet" VAL_FILE="$tasks/val.parquet"
    contextpilot train recipe="$recipe" "${both[@]}" "${for_train[@]}")

# A misspelt override shows before any work.
"${train[@]}" --cfg job >/dev/null
settings=$("${sft[@]}" --cfg job --resolve)
base_model=$(python -c 'import sys, yaml; print(yaml.safe_load(sys.stdin)["model"]["path"])' <<<"$settings")

build() {
    stage env TOKENIZER_PATH="${TOKENIZER_PATH:-$base_model}" contextpilot data build "$tasks/questions/$1.parquet" \
        "$tasks/$2.parquet" --tokens "${DOCUMENT_TOKENS:-32000}" --allow-shorter "${@:3}"
}
evaluate() {
    stage env TOKENIZER_PATH= MODEL_PATH="$1" RESULTS_DIR="$2" GEN_TP="${GEN_TP:-1}" \
        contextpilot eval "$tasks/val.parquet" "${for_eval[@]}" contextpilot.sampling.temperature=0
}

echo "=== 1 of 5: building tasks ==="
stage contextpilot data split "$questions" "$tasks/questions" "${for_split[@]}"
build train warm_start/single --tasks "${SFT_TASKS:-1000}"
if [[ ${JOINED_TASKS:-0} != 0 ]]; then
    build train warm_start/joined --tasks "$JOINED_TASKS" --joined 2 --seed 1
fi
build train train --tasks "${RL_TASKS:-2000}" --seed 2
build val val --tasks "${VAL_TASKS:-100}" --distractors "$tasks/questions/train.parquet"

# What GRPO would refuse, such as fewer tasks than a batch, must not wait until the warm start is over.
if [[ ! -d $SAVE_DIR/sft/final ]]; then
    stage env MODEL_PATH="$base_model" PREFLIGHT_ONLY=1 "${train[@]}" >/dev/null
fi

echo "=== 2 of 5: warm start on the teacher's episodes ==="
stage "${sft[@]}"

echo "=== 3 of 5: GRPO ==="
stage env MODEL_PATH="$SAVE_DIR/sft/final" "${train[@]}"

echo "=== 4 of 5: evaluating on held-out questions, before and after GRPO ==="
before=$SAVE_DIR/eval/warm_start after=$SAVE_DIR/eval/step_$(<"$SAVE_DIR/latest_checkpointed_iteration.txt")
evaluate "$SAVE_DIR/sft/final" "$before"
evaluate "$SAVE_DIR/final" "$after"
stage contextpilot compare "$before" "$after"

echo "=== 5 of 5: the report ==="
stage contextpilot view "$MONITOR_DIR" "$before" "$after" --out "$SAVE_DIR/report.html"
