"""The evaluator's Python API."""

from evaluator_client.party import EvaluatorParty
from orchestrator.party.client import Client
from orchestrator.storage.files import PathLike
from orchestrator.storage.keys import Passphrase


class Evaluator(Client):
    """Brings `prompts`, and `code` unless the plan names a stock evaluation program.

    The arguments are the command's options. The workspace remembers all but the passphrase.
    """

    def __init__(
        self,
        workspace: PathLike | None = None,
        *,
        prompts: PathLike | None = None,
        plan: PathLike | None = None,
        key: PathLike | None = None,
        code: PathLike | None = None,
        salt: PathLike | None = None,
        enclave: str | None = None,
        allow_simulated: bool = False,
        passphrase: Passphrase = None,
    ) -> None:
        self._party = EvaluatorParty(
            workspace,
            prompts=prompts,
            plan=plan,
            key=key,
            code=code,
            salt=salt,
            enclave=enclave,
            allow_simulated=allow_simulated,
            passphrase=passphrase,
        )
