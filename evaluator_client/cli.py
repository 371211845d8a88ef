"""`blindeval-evaluator`."""

from orchestrator.cli.main import party_command
from orchestrator.cli.verbs import Lazy

main = party_command("evaluator", "evaluator_client:Evaluator")
_REPLAY = "Step 1: draw one episode of a world as an HTML timeline."
main.add_command(Lazy("replay", "evaluator_client.programs.worlds.replay:replay", _REPLAY))
