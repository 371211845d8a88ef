#!/usr/bin/env bash
# Plays both parties against a SIMULATED enclave, with SmolLM2 as the owner's model.
# Usage: both-parties.sh OUT_DIR PROMPTS [OPTIONS FOR `blindeval plan init`]
set -euo pipefail
out=$1 prompts=$2
shift 2
mkdir -p "$out"

weights=$(python -c '
from huggingface_hub import snapshot_download
files = ["*.json", "*.safetensors"]
name, revision = "HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac"
print(snapshot_download(name, revision=revision, allow_patterns=files, ignore_patterns=["*/*"]))')

blindeval keygen "$out/owner" --name "Example owner"
blindeval keygen "$out/evaluator" --name "Example evaluator"
blindeval plan init --owner "$out/owner.pub" --evaluator "$out/evaluator.pub" \
  --out "$out/plan.toml" "$@"

# A workspace remembers what it is given, so later commands need only name it.
owner=(--workspace "$out/owner.workspace")
evaluator=(--workspace "$out/evaluator.workspace")
blindeval-owner rehearse "${owner[@]}" --plan "$out/plan.toml" --weights "$weights"
blindeval-evaluator rehearse "${evaluator[@]}" --plan "$out/plan.toml" --prompts "$prompts"

address=$(blindeval launch --plan "$out/plan.toml" --state "$out/enclave" --json |
  python -c 'import json, sys; print(json.load(sys.stdin)["address"])')
trap 'blindeval stop --state "$out/enclave" --force >/dev/null' EXIT

go=(--enclave "$address" --allow-simulated --yes)
blindeval-owner run "${owner[@]}" --key "$out/owner.key" "${go[@]}" >"$out/owner.log" &
blindeval-evaluator run "${evaluator[@]}" --key "$out/evaluator.key" "${go[@]}"
wait $!

blindeval verify "$out/evaluator.workspace/receipt.json" --plan "$out/plan.toml" \
  --view "$out/evaluator.workspace/evaluator.json" --allow-simulated
