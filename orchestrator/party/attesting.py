"""Step 2, from the party's side: challenge the enclave, and trust it only if the evidence holds."""

import contextlib
import secrets
import time
from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from attestation.checks import Check
from attestation.evidence import EvidenceRefused
from attestation.verify import confirm_issuer
from orchestrator.party.connection import Connection
from orchestrator.party.outage import BRIEFLY, Patience
from orchestrator.protocol.encoding import PROTOCOL_VERSION
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.exchange import NONCE_BYTES, Confinement, Exchange, evidence_refusal
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.sealing import result_key_of
from orchestrator.storage.workspace import Attested

_SIMULATED_IMAGE = (
    "A simulator's image is the host's copy of blindeval: it must equal the plan writer's copy."
)


@dataclass(frozen=True)
class Attestation:
    simulated: bool
    measurement: str
    checks: tuple[Check, ...]
    confinement: tuple[Confinement, ...]


def require_accepted(plan: Plan, allow_simulated: bool) -> None:
    if plan.attestation.simulated and not allow_simulated:
        problem = "the plan is for a simulated enclave, which protects nothing"
        advice = "Pass --allow-simulated if this is a test that holds no real secret."
        raise Refused("simulated_evidence", problem, advice)


def attest(
    plan: Plan,
    role: Role,
    key: Ed25519PrivateKey,
    address: str,
    certificate: str,
    allow_simulated: bool,
    patience: Patience = BRIEFLY,
) -> tuple[Attested, tuple[Check, ...]]:
    result_key = result_key_of(key, plan.digest)
    challenge = pb.Challenge(
        version=PROTOCOL_VERSION,
        plan_digest=bytes.fromhex(plan.digest),
        nonce=secrets.token_bytes(NONCE_BYTES),
        result_key=result_key.public,
        clock=int(time.time()),
    )
    with contextlib.closing(Connection(address, certificate, plan.digest, role, key)) as connection:
        connection.patience = patience
        request = pb.AttestRequest(plan=plan.encode(), request=connection.sign("Attest", challenge))
        reply = connection.retrying(lambda: connection.send("Attest", request, pb.AttestReply))
    exchange = Exchange.decode(reply.exchange)
    said = exchange.transcript
    asked = (role, challenge.nonce.hex(), challenge.clock, result_key.public.hex())
    if (said.role, said.nonce, said.clock, said.result_key) != asked:
        raise Refused(
            "stale_evidence", "the enclave answered another challenge", "Send it nothing."
        )
    if said.tls_certificate_sha256 != connection.instance.hex():
        problem = "the evidence is for another TLS certificate, so something is in between"
        raise Refused("relayed_evidence", problem, "Connect to the enclave directly.")
    checks = _judge(exchange, plan, allow_simulated)
    record = Attested(
        certificate=certificate,
        exchange=exchange,
        result_key=result_key.secret.hex(),
        address=address,
    )
    return record, checks


def _judge(exchange: Exchange, plan: Plan, allow_simulated: bool) -> tuple[Check, ...]:
    try:
        verified = exchange.verify(plan, int(time.time()), allow_simulated)
        confirm_issuer(exchange.evidence, plan.attestation)
    except EvidenceRefused as refusal:
        raise evidence_refusal(refusal) from None
    except Refused as refusal:
        if plan.attestation.simulated and refusal.reason == "measurement_mismatch":
            refusal.advice += f" {_SIMULATED_IMAGE}"
        raise
    return verified.checks
