#!/usr/bin/env bash
# Measures what sh/reader.sh left in SAVE_DIR, for docs/results.md. It resumes, and can run single parts.
set -euo pipefail
if [[ $# -lt 2 ]]; then
    echo "usage: benchmarks/reader_results.sh SQUAD_TEST HOTPOTQA_TEST [PART ...]" >&2
    exit 2
fi
source "$(dirname "${BASH_SOURCE[0]}")/../sh/_contextpilot.sh"

squad=$1 hotpotqa=$2
shift 2
[[ $# -gt 0 ]] || set -- warm_start 64000 8000 128000 joined hotpotqa trained retrieve truncate memory grpo
saved=${SAVE_DIR:-runs/reader}
untrained=HuggingFaceTB/SmolLM2-135M-Instruct
export ENV_FILE=/dev/null CONTEXTPILOT_GRADER=exact TEMPERATURE=0

# measure NAME MODEL QUESTIONS TOKENS TASKS JOINED [override ...]
measure() {
    local tasks=$saved/test/$1.parquet
    echo "=== $1 ==="
    TOKENIZER_PATH=$untrained contextpilot data build "$3" "$tasks" --tokens "$4" --tasks "$5" --joined "$6" \
        --distractors "$hotpotqa"
    MODEL_PATH=$2 RESULTS_DIR=$saved/test/$1 contextpilot eval "$tasks" contextpilot.serve.precision=auto "${@:7}"
}

# Trains the same warm start with plain GRPO, on as many generated tokens a step as sh/reader.sh spent.
train_with_plain_grpo() {
    local tokens
    tokens=$(python -c 'import json, statistics, sys
print(round(statistics.fmean(json.loads(line)["rollout/generated_tokens"] for line in sys.stdin)))' \
        <"$saved/monitor/metrics.jsonl")
    env -u TEMPERATURE PYTHONPATH="$root" SAVE_DIR="$saved/grpo" MONITOR_DIR="$saved/grpo/monitor" \
        MODEL_PATH="$saved/sft/final" TRAIN_FILE="$saved/tasks/train.parquet" VAL_FILE="$saved/tasks/val.parquet" \
        contextpilot train recipe=reader method=grpo speed=fast "+study.tokens_per_step=$tokens" \
        actor_rollout_ref.rollout.agent.agent_loop_manager_class=benchmarks.study.pacing.PacedManager
}

baselines=contextpilot.evaluation.baselines
for part in "$@"; do
    case $part in
        warm_start) measure "$part" "$saved/sft/final" "$squad" 64000 500 1 ;;
        64000) measure "$part" "$saved/final" "$squad" 64000 500 1 ;;
        8000 | 128000) measure "$part" "$saved/final" "$squad" "$part" 500 1 ;;
        joined) measure "$part" "$saved/final" "$squad" 64000 40 2 ;;
        hotpotqa) measure "$part" "$saved/final" "$hotpotqa" 64000 40 1 ;;
        trained)
            # The agent's trials on these questions serve again.
            [[ -d $saved/test/$part || ! -d $saved/test/64000 ]] || cp -r "$saved/test/64000" "$saved/test/$part"
            measure "$part" "$saved/final" "$squad" 64000 80 1 "$baselines=[retrieve,window]"
            ;;
        # The other baselines read far more tokens for each question, so they get fewer questions.
        retrieve) measure "$part" "$untrained" "$squad" 64000 80 1 agent=reader "$baselines=[$part]" ;;
        truncate) measure "$part" "$untrained" "$squad" 64000 20 1 agent=reader "$baselines=[$part]" ;;
        memory) measure "$part" "$untrained" "$squad" 8000 5 1 agent=reader "$baselines=[$part]" ;;
        grpo)
            train_with_plain_grpo
            measure "$part" "$saved/grpo/final" "$squad" 64000 250 1
            ;;
        *) echo "There is no part '$part'." >&2 && exit 2 ;;
    esac
done
for baseline in warm_start grpo; do
    if [[ -f $saved/test/$baseline/evaluation.json && -f $saved/test/64000/evaluation.json ]]; then
        contextpilot compare "$saved/test/$baseline" "$saved/test/64000"
    fi
done
