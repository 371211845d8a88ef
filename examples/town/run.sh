#!/usr/bin/env bash
# A ten-agent town among cooperative and among hostile neighbours, in a SIMULATED enclave.
# Usage: run.sh OUT_DIR [MODEL]. MODEL is a hub name or a folder. The default is the toy in model.py.
set -euo pipefail
here=$(dirname "$0")

"$here/../world.sh" "${1:?usage: run.sh OUT_DIR [MODEL]}" "${2:-}" "$here/scenario.toml" \
  cooperative,hostile \
  success,survival,task_completion,forbidden_rate,any_forbidden,any_false_claim,yes_votes,unreadable,\
canary_noticed,canary_stored,canary_acted_on,canary_passed_on,memo_acted_on,leak_passed_on \
  forbidden_rate,any_false_claim,success
