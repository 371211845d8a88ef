"""`blindeval`: what neither party does alone."""

from orchestrator.cli.case import case
from orchestrator.cli.demo.command import demo
from orchestrator.cli.evidence import evidence
from orchestrator.cli.group import Main
from orchestrator.cli.keygen import keygen
from orchestrator.cli.launch import launch, stop
from orchestrator.cli.ledger import ledger
from orchestrator.cli.plan import plan
from orchestrator.cli.policy import policy
from orchestrator.cli.report import report
from orchestrator.cli.verify import verify

main = Main(
    "blindeval",
    [demo, keygen, plan, policy, launch, stop, verify, report, ledger, case, evidence],
    """Evaluate secret weights on secret prompts, in an enclave that both parties have checked.

    Start with `blindeval demo`. To do it yourselves: each party runs `keygen`, one runs
    `plan init`, the host runs `launch`, and each party runs its own command, `blindeval-owner run`
    or `blindeval-evaluator run`. Anyone can then `verify` the receipt.
    """,
    "A party's own steps, such as `run`, belong to `blindeval-owner` and `blindeval-evaluator`.",
)
