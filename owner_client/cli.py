"""`blindeval-owner`."""

from orchestrator.cli.party import party_command

main = party_command("owner", "owner_client:Owner")
