"""`blindeval`: what neither party does alone."""

from orchestrator.cli.group import Lazy, Main

# Each verb, after the module of this package that defines it.
_VERBS = {
    "demo:demo": "Run both parties and a simulated enclave on this machine.",
    "keys:keygen": "Make a party's key pair: PREFIX.key and PREFIX.pub.",
    "plan:plan": "Write, explain or compare the plan that both parties agree on.",
    "keys:policy": "Read or change what your key approves.",
    "launch:launch": "Start an enclave for a plan: simulated, or on Confidential Space.",
    "launch:stop": "Keep the sealed results, then end the enclave or delete its VM.",
    "receipt:verify": "Check a receipt offline: one line for each check, then a verdict.",
    "receipt:report": "Verify a receipt, and write it and a view as one HTML page.",
    "ledger:ledger": "List, export and verify a key's count of attempts, and set its budgets.",
    "case:case": "Raise an alert, and follow its case to a ruling.",
    "evidence:evidence": "Check a TDX quote, a GPU report or a token, offline.",
}

main = Main(
    "blindeval",
    [Lazy(at.partition(":")[2], f"{__package__}.{at}", text) for at, text in _VERBS.items()],
    """Evaluate secret weights on secret prompts, in an enclave that both parties have checked.

    Start with `blindeval demo`. To do it yourselves: each party runs `keygen`, one runs
    `plan init`, the host runs `launch`, and each party runs its own command, `blindeval-owner run`
    or `blindeval-evaluator run`. Anyone can then `verify` the receipt.
    """,
    "A party's own steps, such as `run`, belong to `blindeval-owner` and `blindeval-evaluator`.",
)
