"""The model owner's side of an evaluation."""

from pathlib import Path
from typing import Unpack

from orchestrator.party.party import Party
from orchestrator.party.preparing import PartyOptions
from orchestrator.party.sources import Source, find_source
from orchestrator.protocol.formats import Format
from orchestrator.protocol.parties import Role
from orchestrator.protocol.slots import Bundle
from orchestrator.storage.files import PathLike, json_bytes, write_file


class OwnerParty(Party):
    role = Role.OWNER

    def __init__(
        self,
        workspace: PathLike | None = None,
        *,
        weights: PathLike | None = None,
        **options: Unpack[PartyOptions],
    ) -> None:
        super().__init__(workspace, asset=weights, **options)

    def _write_mock(self, path: Path) -> None:
        interface = self.plan.interface.model_dump(mode="json")
        mock = {**Format.INTERFACE.heading, "interface": interface}
        write_file(path, json_bytes(mock))

    def _others_mock(self, path: Path) -> list[Source]:
        return [find_source(self.plan, Role.EVALUATOR, Bundle.PROMPTS, path)]
