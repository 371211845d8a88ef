"""The verbs of `blindeval`, which neither party takes alone, and of each party's own command."""

from pkgutil import resolve_name

import click

from orchestrator.cli.verbs import Lazy, Main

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

_PARTY_VERBS = {
    "check": "Check your files before launch. Without --plan, PATH is not remembered.",
    "mock": "Step 1: write your public mock for the other party.",
    "rehearse": "Step 1: run your program here, confined, against a mock.",
    "seal": "Optional: hash and seal your files before launch, so `upload` only carries bytes.",
    "attest": "Step 2: make the enclave prove what it is.",
    "upload": "Step 3 or 4: seal and send your secret and your program.",
    "review": "Step 5: see what an approval would cover, and read the other party's program.",
    "approve": "Step 5: sign the manifest that you reviewed.",
    "collect": "Steps 6 and 7: get your view and the receipt. Exits 1 unless the run completed.",
    "status": "Say whose turn it is and what comes next.",
    "abort": "End the evaluation. The enclave wipes and signs a receipt that says so.",
    "run": "Do every step that is left, asking before it approves.",
}


class _PartyVerb(Lazy):
    """Its target is a `Client` class, whose kind decides what the verb's options are called."""

    def load(self) -> click.Command:
        verb_of = resolve_name("orchestrator.cli.party_verbs:verb_of")
        command: click.Command = verb_of(resolve_name(self._target), self.name, self.help)
        return command


def party_command(role: str, client_class: str) -> click.Group:
    """`client_class` is "module:attribute", which is imported only when a verb runs."""
    text = (
        f"The {role}'s side of a double-blind evaluation. `run` does all the steps.\n\n"
        "The workspace remembers each option once it has been used, so later verbs need none."
    )
    verbs = [_PartyVerb(name, client_class, summary) for name, summary in _PARTY_VERBS.items()]
    elsewhere = "Keys, plans, launches and receipts are handled by `blindeval`."
    return Main(f"blindeval-{role}", verbs, text, elsewhere)
