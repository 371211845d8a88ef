"""`blindeval-evaluator`."""

from orchestrator.cli.group import Lazy
from orchestrator.cli.party import party_command

main = party_command("evaluator", "evaluator_client:Evaluator")
_REPLAY = "Step 1: draw one episode of a world as an HTML timeline."
main.add_command(Lazy("replay", "evaluator_client.programs.worlds.replay:replay", _REPLAY))
