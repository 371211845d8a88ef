"""The table of verbs that `blindeval-owner` and `blindeval-evaluator` share."""

from pkgutil import resolve_name

import click

from orchestrator.cli.group import Lazy, Main

_VERBS = {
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
    commands = [_PartyVerb(name, client_class, summary) for name, summary in _VERBS.items()]
    elsewhere = "Keys, plans, launches and receipts are handled by `blindeval`."
    return Main(f"blindeval-{role}", commands, text, elsewhere)
