"""Raises an alert with a running enclave, and checks that it was the attested one that took it."""

import contextlib
import time
from dataclasses import dataclass
from typing import cast

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from orchestrator.party.connection import Connection, reach_certificate
from orchestrator.party.link import require_accepted
from orchestrator.plan.appraisal import verify_exchange
from orchestrator.protocol.alerts import AlertAnswer, SignedAlert
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.outcomes import Reason, Source
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan


@dataclass(frozen=True)
class Containment:
    """`milliseconds` is by the raiser's clock, from before it connects until the answer."""

    alert: SignedAlert
    answer: AlertAnswer
    milliseconds: int


def source_of(plan: Plan, key: Ed25519PrivateKey) -> Source:
    for source, public in [(each.id, each.key) for each in plan.recipients]:
        if public == key.public_key():
            return Source(source)
    problem = "the key is neither a party's nor the arbiter's in this plan"
    raise BadInput("wrong_key", problem, "Check --key and the plan.")


def stop_run(
    plan: Plan, key: Ed25519PrivateKey, address: str, reason: Reason, allow_simulated: bool
) -> Containment:
    """An alert holds no secret and fits one enclave alone, so it is sent before that is checked."""
    source = source_of(plan, key)
    require_accepted(plan, allow_simulated)
    started = time.monotonic()
    certificate = reach_certificate(address)
    connection = Connection(address, certificate, plan.digest, cast(Role, source), key)
    fields = {"plan_digest": plan.digest, "instance": connection.instance.hex(), "signature": "00"}
    alert = SignedAlert.model_validate(
        {"source": source, "reason": reason, "clock": int(time.time()), **fields}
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
    for role, exchange in answer.exchanges.items():
        transcript, approval = exchange.transcript, answer.approvals.get(role)
        if transcript.tls_certificate_sha256 != instance:
            problem = "the evidence is for another TLS certificate, so something is in between"
            raise Refused("relayed_evidence", problem, advice)
        verify_exchange(exchange, plan, approval.clock if approval else transcript.clock, simulated)
        if answer.manifest:
            answer.manifest.require_for(plan, transcript.instance_key)
            if approval:
                approval.verify(plan, answer.manifest, exchange)
