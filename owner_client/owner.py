"""The model owner's side of an evaluation."""

from pathlib import Path
from typing import Unpack

from orchestrator.party.client import Client, Options
from orchestrator.party.sources import Source, find_source
from orchestrator.protocol.encoding import Format
from orchestrator.protocol.slots import Kind
from orchestrator.storage.files import PathLike, json_bytes, write_file


class Owner(Client):
    """Brings `weights`, and `code` unless the plan names a stock model program.

    The options are the command's: `plan`, `key`, `code`, `salt`, `enclave`, `allow_simulated` and
    `passphrase`. The workspace remembers all but the passphrase.
    """

    kind = Kind.MODEL

    def __init__(
        self,
        workspace: PathLike | None = None,
        *,
        weights: PathLike | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(workspace, weights, options)

    def _write_mock(self, path: Path) -> None:
        interface = self.plan.interface.model_dump(mode="json")
        write_file(path, json_bytes({**Format.INTERFACE.heading, "interface": interface}))

    def _others_mock(self, path: Path) -> list[Source]:
        return [find_source(self.plan, self._inputs.other.asset, path)]
