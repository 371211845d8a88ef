"""`blindeval-owner`."""

from orchestrator.cli.main import party_command

main = party_command("owner", "owner_client:Owner")
