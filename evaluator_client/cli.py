"""`blindeval-evaluator`."""

from orchestrator.cli.group import Lazy
from orchestrator.cli.party import party_command
from orchestrator.protocol.parties import Role


def _party_class() -> type:
    from evaluator_client.party import EvaluatorParty

    return EvaluatorParty


main = party_command(Role.EVALUATOR, _party_class)
_REPLAY = "Step 1: draw one episode of a world as an HTML timeline."
main.add_command(Lazy("replay", "evaluator_client.programs.worlds.replay:replay", _REPLAY))
