"""Raises an alert with a running enclave, and checks that it was the attested one that took it."""

import contextlib
import time
from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from orchestrator.ledger.cases.signer import id_of
from orchestrator.party.connection import Connection, reach_certificate
from orchestrator.party.link import require_accepted
from orchestrator.plan.appraisal import require_manifest_for, verify_exchange
from orchestrator.protocol.alerts import AlertAnswer, SignedAlert
from orchestrator.protocol.attempt import Terms
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.outcomes import Reason
from orchestrator.protocol.plan import Plan


@dataclass(frozen=True)
class Containment:
    """`milliseconds` is by the raiser's clock, from before it connects until the answer."""

    alert: SignedAlert
    answer: AlertAnswer
    milliseconds: int


def stop_run(
    plan: Plan, key: Ed25519PrivateKey, address: str, reason: Reason, allow_simulated: bool
) -> Containment:
    """An alert holds no secret and names one enclave, so the evidence is checked afterwards."""
    source = id_of(key, Terms.of(plan, {}))
    require_accepted(plan, allow_simulated)
    started = time.monotonic()
    certificate = reach_certificate(address)
    connection = Connection(address, certificate, plan.digest, source, key)
    alert = SignedAlert(
        source=source,
        reason=reason,
        plan_digest=plan.digest,
        instance=connection.instance.hex(),
        clock=int(time.time()),
        signature="00",
    ).signed_with(key)
    with contextlib.closing(connection):
        reply = connection.call("Alert", alert.encode(), pb.AlertReply)
    milliseconds = int((time.monotonic() - started) * 1000) + 1
    answer = AlertAnswer.decode(reply.answer)
    _require_attested(plan, answer, alert.instance, allow_simulated)
    return Containment(alert, answer, milliseconds)


def _require_attested(plan: Plan, answer: AlertAnswer, instance: str, simulated: bool) -> None:
    """The handshake showed that the peer holds the certificate's key, so old evidence will do."""
    advice = "The run may still be going. Raise the alert again at the enclave's own address."
    if not answer.exchanges:
        raise Refused("unattested", "what answered gave no evidence of being an enclave", advice)
    for party_id, exchange in answer.exchanges.items():
        transcript, approval = exchange.transcript, answer.approvals.get(party_id)
        if transcript.tls_certificate_sha256 != instance:
            problem = "the evidence is for another TLS certificate, so something is in between"
            raise Refused("relayed_evidence", problem, advice)
        verify_exchange(exchange, plan, approval.clock if approval else transcript.clock, simulated)
        if answer.manifest:
            require_manifest_for(answer.manifest, plan, transcript.instance_key)
            if approval:
                approval.verify(plan, answer.manifest, exchange)
