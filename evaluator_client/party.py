"""The evaluator's side of an evaluation."""

from pathlib import Path
from typing import Unpack

from orchestrator.confined.stock import stock_evaluation
from orchestrator.party.party import Party
from orchestrator.party.preparing import PartyOptions
from orchestrator.party.sources import Source
from orchestrator.protocol import limits
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.formats import Format
from orchestrator.protocol.parties import Role
from orchestrator.storage.files import PathLike, read_json


class EvaluatorParty(Party):
    role = Role.EVALUATOR

    def __init__(
        self,
        workspace: PathLike | None = None,
        *,
        prompts: PathLike | None = None,
        **options: Unpack[PartyOptions],
    ) -> None:
        super().__init__(workspace, asset=prompts, **options)

    def _write_mock(self, path: Path) -> None:
        from evaluator_client.programs import mock

        context = self.plan.program_context(self.role)
        stock = stock_evaluation(self.plan.evaluation.program.code)
        if stock and stock.write_mock:
            stock.write_mock(self._inputs.asset_path, path, context)
        else:
            mock.write_prompts(path, context)

    def _others_mock(self, path: Path) -> list[Source]:
        published = read_json(path, "the owner's mock", limits.PLAN_BYTES)
        Format.INTERFACE.refuse_newer(published, path)
        agreed = self.plan.interface.model_dump(mode="json")
        if not isinstance(published, dict) or published.get("interface") != agreed:
            problem = f"{path} does not describe the interface in your plan"
            raise BadInput("wrong_mock", problem, "Check that you both hold the same plan.")
        return []
