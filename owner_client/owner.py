"""The owner's Python API."""

from orchestrator.party.client import Client
from orchestrator.storage.files import PathLike
from orchestrator.storage.keys import Passphrase
from owner_client.party import OwnerParty


class Owner(Client):
    """Brings `weights`, and `code` unless the plan names a stock model program.

    The arguments are the command's options. The workspace remembers all but the passphrase.
    """

    def __init__(
        self,
        workspace: PathLike | None = None,
        *,
        weights: PathLike | None = None,
        plan: PathLike | None = None,
        key: PathLike | None = None,
        code: PathLike | None = None,
        salt: PathLike | None = None,
        enclave: str | None = None,
        allow_simulated: bool = False,
        passphrase: Passphrase = None,
    ) -> None:
        self._party = OwnerParty(
            workspace,
            weights=weights,
            plan=plan,
            key=key,
            code=code,
            salt=salt,
            enclave=enclave,
            allow_simulated=allow_simulated,
            passphrase=passphrase,
        )
