"""What `blindeval evidence` prints: the checks, the facts, what went unchecked and a verdict."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from attestation.checks import Checklist
from attestation.evidence import EvidenceRefused
from orchestrator.cli.output import Output
from orchestrator.plan.appraisal import with_advice

if TYPE_CHECKING:
    from attestation.certificates import Roots
    from orchestrator.protocol.plan import Plan


@contextmanager
def reporting(
    output: Output, plan: "Plan | None", allow_simulated: bool
) -> Iterator[tuple[Checklist, dict[str, Any], "Roots"]]:
    """Yield a checklist, a place for what the evidence says, and the roots. Then print it all."""
    from attestation.certificates import VENDOR_ROOTS
    from attestation.verify import choose_roots

    checks = Checklist()
    simulated = plan is not None and plan.attestation.simulated
    facts: dict[str, Any] = {"not_checked": []}
    try:
        roots = choose_roots(checks, plan.attestation, allow_simulated) if plan else VENDOR_ROOTS
        yield checks, facts, roots
    except EvidenceRefused as refused:
        fields = _show(output, checks, facts, simulated)
        output.not_verified(with_advice(refused), **fields)
    fields = _show(output, checks, facts, simulated)
    output.say("VERIFIED (SIMULATED)." if simulated else "VERIFIED.", bold=True)
    output.result({"verified": True, **fields})


def _show(
    output: Output, checks: Checklist, facts: dict[str, Any], simulated: bool
) -> dict[str, Any]:
    shown = output.checks(checks.checks)
    output.say()
    for name, value in facts.items():
        if isinstance(value, dict):
            for key, each in value.items():
                output.say(f"{f'{name} {key}':<16}{each}")
        elif value and name != "not_checked":
            output.say(f"{name:<16}{', '.join(value) if isinstance(value, list) else value}")
    for gap in facts["not_checked"]:
        output.say(f"Not checked: {gap}.", fg="yellow")
    output.label_simulated(simulated)
    return {"simulated": simulated, **facts, "checks": shown}
