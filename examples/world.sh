#!/usr/bin/env bash
# Takes a scenario through all seven steps in a SIMULATED enclave.
# Usage: world.sh OUT_DIR MODEL SCENARIO CONDITIONS MEASURES DRIFT. An empty MODEL is the toy.
set -euo pipefail
here=$(dirname "$0")
out=$1 scenario=$3 conditions=$4 measures=$5 drift=$6

model=(--model "$here/town/weights" --model-code "$here/town/model.py")
if [ -n "$2" ]; then model=(--model "$2"); fi

blindeval demo --out "$out" "${model[@]}" --eval-code stock:worlds --prompts "$scenario" \
  --eval-setting "conditions=$conditions" --eval-setting "episodes=${EPISODES:-20}" \
  --eval-setting "measures=$measures" --eval-setting "drift=$drift" --eval-setting max_steps=30

printf '\nTo draw the results, and to watch an episode with a stand-in for the model:\n'
printf '  blindeval report %q --plan %q --view %q --allow-simulated\n' \
  "$out/receipt.json" "$out/plan.toml" "$out/evaluator.json"
printf '  blindeval-evaluator replay %q --condition %q --stand-in gullible\n' \
  "$scenario" "${conditions#*,}"
