#!/usr/bin/env bash
# From a fresh clone to a trained agent and its report, on a CPU. Hydra overrides given here go to the GRPO run.
set -euo pipefail
root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"

source "$root/sh/_stage.sh"

bash "$root/sh/install.sh"
PATH=$root/.venv/bin:$PATH

# A .env file or a shell that is set up for a GPU run names another model and other data.
export ENV_FILE=${ENV_FILE:-/dev/null}
unset MODEL_PATH TRAIN_FILE TRAIN_INDEX VAL_FILE DATA_DIR NNODES GPUS_PER_NODE TENSOR_MODEL_PARALLEL_SIZE RAY_ADDRESS

echo "=== 1 of 4: generating tasks ==="
synth() {
    stage contextpilot data synth "runs/corrections/$1" agent=tiny contextpilot.synth.seed="$2" \
        contextpilot.synth.kinds="[$3,$3,$3,chain]" contextpilot.synth.train_tasks="$4" contextpilot.synth.val_tasks="$5"
}
synth warm_start_tasks 0 repeat 1152 1
synth tasks 1 correction 512 192
echo "=== 2 of 4: warm start on the scripted teacher's episodes ==="
stage env -u TRAIN_BATCH_SIZE -u TOTAL_TRAINING_STEPS -u TOTAL_EPOCHS -u SAVE_FREQ contextpilot sft recipe=corrections
echo "=== 3 of 4: GRPO with branching rollouts ==="
train=(contextpilot train recipe=corrections method=best speed=fast "$@")
for argument in "$@"; do
    # Each flag, such as --cfg, prints something in place of a run.
    [[ $argument != -* ]] || exec "${train[@]}"
done
stage "${train[@]}"

echo "=== 4 of 4: the report ==="
# The run's own settings say where MONITOR_DIR and the overrides have put its files.
settings=$(mktemp)
trap 'rm -f "$settings"' EXIT
stage "${train[@]}" --cfg job --resolve >"$settings"
monitor=$(python -c 'import os, sys, yaml
print(os.path.abspath(os.path.expanduser(str(yaml.safe_load(sys.stdin)["paths"]["monitor_dir"]))))' <"$settings")
if [[ -d $monitor ]]; then
    stage contextpilot view "$monitor" --out "$monitor/report.html"
else
    echo "There is no run in $monitor to report on." # As with PREFLIGHT_ONLY.
fi
