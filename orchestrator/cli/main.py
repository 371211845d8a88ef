"""`blindeval`: what neither party does alone."""

from orchestrator.cli.group import Lazy, Main

VERBS = [
    Lazy(
        "demo",
        "orchestrator.cli.demo:demo",
        "Run both parties and a simulated enclave on this machine.",
    ),
    Lazy(
        "keygen",
        "orchestrator.cli.keygen:keygen",
        "Make a party's key pair: PREFIX.key and PREFIX.pub.",
    ),
    Lazy(
        "plan",
        "orchestrator.cli.plan:plan",
        "Write, explain or compare the plan that both parties agree on.",
    ),
    Lazy("policy", "orchestrator.cli.policy:policy", "Read or change what your key approves."),
    Lazy(
        "launch",
        "orchestrator.cli.launch:launch",
        "Start an enclave for a plan: simulated, or on Confidential Space.",
    ),
    Lazy(
        "stop",
        "orchestrator.cli.launch:stop",
        "Keep the sealed results, then end the enclave or delete its VM.",
    ),
    Lazy(
        "verify",
        "orchestrator.cli.receipt:verify",
        "Check a receipt offline: one line for each check, then a verdict.",
    ),
    Lazy(
        "report",
        "orchestrator.cli.receipt:report",
        "Verify a receipt, and write it and a view as one HTML page.",
    ),
    Lazy(
        "ledger",
        "orchestrator.cli.ledger:ledger",
        "List, export and verify a key's count of attempts, and set its budgets.",
    ),
    Lazy("case", "orchestrator.cli.case:case", "Raise an alert, and follow its case to a ruling."),
    Lazy(
        "evidence",
        "orchestrator.cli.evidence:evidence",
        "Check a TDX quote, a GPU report or a token, offline.",
    ),
]

main = Main(
    "blindeval",
    VERBS,
    """Evaluate secret weights on secret prompts, in an enclave that both parties have checked.

    Start with `blindeval demo`. To do it yourselves: each party runs `keygen`, one runs
    `plan init`, the host runs `launch`, and each party runs its own command, `blindeval-owner run`
    or `blindeval-evaluator run`. Anyone can then `verify` the receipt.
    """,
    "A party's own steps, such as `run`, belong to `blindeval-owner` and `blindeval-evaluator`.",
)
