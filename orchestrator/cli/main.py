"""`blindeval`: what neither party does alone."""

from pathlib import Path

import click

from orchestrator.cli.case import case
from orchestrator.cli.demo import demo
from orchestrator.cli.evidence import evidence
from orchestrator.cli.launch import launch, stop
from orchestrator.cli.ledger import ledger
from orchestrator.cli.output import Output, Verbs, verb
from orchestrator.cli.passphrase import ask_passphrase, passphrase_file_option
from orchestrator.cli.plan import plan
from orchestrator.cli.report import report
from orchestrator.cli.verify import verify


@click.command()
@click.argument("prefix")
@click.option("--name", help="Your name in plans. Default: the prefix.")
@click.option("--passphrase", "protect", is_flag=True, help="Ask for a passphrase.")
@passphrase_file_option
@verb
def keygen(
    output: Output, prefix: str, name: str | None, protect: bool, passphrase_file: Path | None
) -> None:
    """Make a party's key pair: PREFIX.key and PREFIX.pub."""
    from orchestrator.keys import generate_keys, passphrase_text

    asked = ask_passphrase(confirm=True) if protect and not passphrase_file else None
    passphrase = passphrase_text(passphrase_file or asked)
    private, public = generate_keys(prefix, name, passphrase)
    output.say(f"Wrote {private}, which only you can read, and {public} for the other party.")
    output.say(f"Keep {private}.ledger beside the key: it counts what the key approves.")
    output.result({"private_key": private, "public_key": public})


@click.group(
    cls=Verbs, commands=[demo, keygen, plan, launch, stop, verify, report, ledger, case, evidence]
)
@click.version_option(package_name="blindeval")
def main() -> None:
    """Evaluate secret weights on secret prompts, in an enclave that both parties have checked.

    Start with `blindeval demo`. Each party has its own command: blindeval-owner and
    blindeval-evaluator.
    """
