#!/usr/bin/env bash
# An owner tries 27 variants of a model that only guesses, and publishes the luckiest.
# Every enclave is SIMULATED. Usage: run.sh OUT_DIR
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "${1:?Usage: run.sh OUT_DIR}"
cd "$1"

blindeval keygen owner --name "Example owner" >/dev/null
blindeval keygen evaluator --name "Example evaluator" >/dev/null
# Of 25 guessers, one scores 61 or more about one time in three. With these numbers, one does.
seq 101 200 >numbers.txt
plan=(plan init --owner owner.pub --evaluator evaluator.pub --benchmark even-numbers
  --model-code own --eval-code own --metric correct:0:100:1 --metric items:0:100:1)
blindeval "${plan[@]}" >/dev/null

echo "== The evaluator allows each owner 27 attempts, and the owner uses them all (SIMULATED)"
blindeval ledger budget --key evaluator.key --attempts 27
python "$here/attempts.py" .

best=(best/receipt.json --plan best/plan.toml --view best/evaluator.json --allow-simulated)
echo
echo "== The owner publishes the best. By itself, it looks better than guessing"
blindeval verify "${best[@]}" | grep -v "^ok"

echo
echo "== With the evaluator's ledger, it does not"
blindeval ledger export --key evaluator.key --receipt best/receipt.json
blindeval verify "${best[@]}" --ledger ledger.jsonl | sed '/^ok   ledger/b; /^ok/d'
blindeval report "${best[@]}" --ledger ledger.jsonl >/dev/null
echo "Wrote report.html."

echo
echo "== The later attempts cannot be cut from the export"
head -n 40 ledger.jsonl >shortened.jsonl
if blindeval verify "${best[@]}" --ledger shortened.jsonl >shortened.log; then exit 1; fi
grep -v "^ok" shortened.log

echo
echo "== A 28th attempt is refused before any enclave is launched"
if blindeval-evaluator check --plan plan.toml --key evaluator.key --prompts numbers.txt \
  --code "$here/evaluate.py" 2>refusal.log; then exit 1; fi
cat refusal.log
blindeval ledger list --key evaluator.key
