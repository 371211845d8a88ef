"""`blindeval-owner`."""

from orchestrator.cli.party import party_command
from orchestrator.protocol.parties import Role


def _party_class() -> type:
    from owner_client.party import OwnerParty

    return OwnerParty


main = party_command(Role.OWNER, _party_class)
