"""The evaluator's side of an evaluation."""

from pathlib import Path
from typing import Unpack

from orchestrator.confined.stock import stock_evaluation
from orchestrator.party.client import Client, Options
from orchestrator.party.sources import Source
from orchestrator.protocol import limits
from orchestrator.protocol.encoding import Format
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.slots import Kind
from orchestrator.storage.files import PathLike, read_json


class Evaluator(Client):
    """Brings `prompts`, and `code` unless the plan names a stock evaluation program.

    The options are the command's: `plan`, `key`, `code`, `salt`, `enclave`, `allow_simulated` and
    `passphrase`. The workspace remembers all but the passphrase.
    """

    kind = Kind.EVALUATION

    def __init__(
        self,
        workspace: PathLike | None = None,
        *,
        prompts: PathLike | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(workspace, prompts, options)

    def _write_mock(self, path: Path) -> None:
        stock = stock_evaluation(self.slot.program.code)
        if stock and stock.write_mock:
            stock.write_mock(self._inputs.asset_path, path, self._inputs.context)
        else:
            # It loads the marker, which would add a tenth of a second to every other step.
            from evaluator_client.programs import mock

            mock.write_prompts(path, self._inputs.context)

    def _others_mock(self, path: Path) -> list[Source]:
        published = read_json(path, "the owner's mock", limits.PLAN_BYTES)
        Format.INTERFACE.refuse_newer(published, path)
        agreed = self.plan.interface.model_dump(mode="json")
        if not isinstance(published, dict) or published.get("interface") != agreed:
            problem = f"{path} does not describe the interface in your plan"
            raise BadInput("wrong_mock", problem, "Check that you both hold the same plan.")
        return []
