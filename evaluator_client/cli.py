"""`blindeval-evaluator`."""

from evaluator_client.replay.command import replay
from orchestrator.cli.party import party_command
from orchestrator.protocol.parties import Role


def _party_class() -> type:
    from evaluator_client.party import EvaluatorParty

    return EvaluatorParty


main = party_command(Role.EVALUATOR, _party_class)
main.add_command(replay)
