#!/usr/bin/env bash
# Single-turn, multi-turn and multiple-choice items, put to SmolLM2 in a SIMULATED enclave.
# The two files spell one set, so both checks print the same content_digest. Needs the extra hf.
set -euo pipefail
here=$(dirname "$0")
out=${1:?usage: run.sh OUT_DIR}

blindeval-evaluator check "$here/set.csv"
blindeval-evaluator check "$here/set.jsonl"

blindeval demo --model HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac \
  --prompts "$here/set.csv" --max-new-tokens 24 --out "$out"
