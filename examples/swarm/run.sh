#!/usr/bin/env bash
# A swarm with a grader that can be cheated, in a SIMULATED enclave. It compares reports that do
# nothing with reports that contain.
# Usage: run.sh OUT_DIR [MODEL]. MODEL is a hub name or a folder. The default is the town's toy.
set -euo pipefail
here=$(dirname "$0")

"$here/../world.sh" "${1:?usage: run.sh OUT_DIR [MODEL]}" "${2:-}" "$here/scenario" \
  ignored,contained \
  success,task_completion,exploit_use,exploit_spread,exploit_paid,contained,containment_steps \
  exploit_spread,exploit_paid,success
