"""Who is at each end of a call: the enclave's own keys, and a session for each attestation."""

import asyncio
import hmac
import time
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from pydantic import ValidationError

from attestation.platforms import Collector
from enclave.sandbox.launcher import Sandbox
from enclave.server.state import State
from orchestrator.protocol import limits, rpc
from orchestrator.protocol.alerts import SignedAlert, key_of
from orchestrator.protocol.encoding import PROTOCOL_VERSION
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.exchange import Confinement, Exchange, Transcript
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.lifecycle import Step
from orchestrator.protocol.parties import Party, PartyId
from orchestrator.protocol.plan import Plan, plan_digest
from orchestrator.protocol.sealing import RecipientKey, seal_to


class Identity:
    """The keys that the enclave makes at start-up. They never leave its memory."""

    def __init__(self) -> None:
        self.signing_key = Ed25519PrivateKey.generate()
        self.instance_key = self.signing_key.public_key().public_bytes_raw().hex()
        tls_key = ec.generate_private_key(ec.SECP256R1())
        certificate = _self_signed(tls_key)
        self.tls_key_pem = tls_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        self.certificate_pem = certificate.public_bytes(Encoding.PEM)
        self.certificate_sha256 = certificate.fingerprint(hashes.SHA256())


def _self_signed(key: ec.EllipticCurvePrivateKey) -> x509.Certificate:
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, rpc.TLS_NAME)])
    # Clients pin this as a trust anchor, so it must be unable to sign other certificates.
    only_handshakes = x509.KeyUsage(True, *[False] * 8)
    return (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        # There is no trusted clock here. The evidence, not these dates, vouches for the key.
        .not_valid_before(datetime(2020, 1, 1, tzinfo=UTC))
        .not_valid_after(datetime(9999, 12, 31, tzinfo=UTC))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(rpc.TLS_NAME)]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(only_handshakes, critical=True)
        .sign(key, hashes.SHA256())
    )


@dataclass
class Session:
    party: Party
    exchange: Exchange
    # Opens the data keys of uploads. It is dropped once no further upload is possible.
    key: RecipientKey | None = field(repr=False)
    numbers: rpc.UsedNumbers = field(default_factory=rpc.UsedNumbers)


class Sessions:
    """A new exchange is added beside the old ones, so no challenge can displace a session."""

    def __init__(
        self, launched_for: str, state: State, collector: Collector, sandbox: Sandbox
    ) -> None:
        self._launched_for = launched_for
        self._state = state
        self._collector = collector
        self._sandbox = sandbox
        self._by_transcript: dict[bytes, Session] = {}
        self._by_challenge: dict[bytes, Session] = {}
        self._challenges: Counter[PartyId] = Counter()
        self._recent_requests: dict[str, deque[float]] = defaultdict(deque)
        self._one_at_a_time = asyncio.Lock()
        self.identity = Identity()
        self.confinement: tuple[Confinement, ...] = ()

    def of(self, party: Party) -> list[Session]:
        """Oldest first."""
        return [each for each in self._by_transcript.values() if each.party.id == party.id]

    def require_launched_for(self, digest: str) -> None:
        if not hmac.compare_digest(digest.encode(), self._launched_for.encode()):
            advice = "Use the plan that was launched, or launch again with yours."
            raise Refused("wrong_plan", "this enclave was launched for another plan", advice)

    async def attest(self, attest: pb.AttestRequest) -> pb.AttestReply:
        """A repeated challenge gets its first answer again, and so spends no quota."""
        state, request = self._state, attest.request
        fits = len(attest.plan) <= limits.PLAN_BYTES
        self.require_launched_for(plan_digest(attest.plan) if fits else "")
        plan = state.adopted or Plan.decode(attest.plan)
        party = plan.party(request.role)
        self._verify(party.key, "Attest", request)
        state.adopted = plan
        state.notify()
        state.require(Step.ATTEST)
        async with self._one_at_a_time:
            if request.signature not in self._by_challenge:
                if self._challenges[party.id] >= limits.EXCHANGES_PER_PARTY:
                    problem = f"a party may attest {limits.EXCHANGES_PER_PARTY} times"
                    advice = "Use a workspace that has attested, or launch again."
                    raise Refused("too_many_exchanges", problem, advice)
                self._challenges[party.id] += 1
                session = await asyncio.to_thread(self._open, party, request.body)
                self._by_challenge[request.signature] = session
                self._by_transcript[session.exchange.transcript.digest] = session
        # The run may have begun while this call waited.
        state.require(Step.ATTEST)
        return pb.AttestReply(exchange=self._by_challenge[request.signature].exchange.encode())

    def authenticate(self, method: str, request: pb.SignedRequest) -> Session:
        session = self._by_transcript.get(request.exchange)
        if session is None or session.party.id != request.role:
            raise Refused("unknown_exchange", "this exchange is unknown", "Run `attest` first.")
        self._verify(session.party.key, method, request)
        session.numbers.spend(request.number)
        return session

    def authenticate_alert(self, request: pb.SignedRequest) -> SignedAlert:
        """Needs no exchange, since none is given during a run. A replay changes nothing."""
        self._verify(key_of(self._state.plan, request.role), "Alert", request)
        alert = SignedAlert.decode(request.body)
        alert.verify(self._state.plan, self.identity.certificate_sha256.hex())
        return alert

    def require_valid_at(self, exchange: Exchange, clock: int) -> None:
        """Refuse an exchange that would make readers, who judge it at `clock`, refuse a receipt."""
        policy, at = self._state.plan.attestation, datetime.fromtimestamp(clock, UTC)
        self._collector.require_valid(exchange.evidence, policy, exchange.transcript.digest, at)

    def forget_exchange_keys(self) -> None:
        """After this, a recording of the uploads can never be opened."""
        for session in list(self._by_transcript.values()):
            session.key = None

    def _verify(self, key: Ed25519PublicKey, method: str, request: pb.SignedRequest) -> None:
        rpc.verify_request(key, self.identity.certificate_sha256, method, request)
        self._limit_rate(request.role)

    def _limit_rate(self, caller: str) -> None:
        """Counts signed requests only, so nobody else can use up a party's share."""
        recent, moment = self._recent_requests[caller], time.monotonic()
        if len(recent) == limits.REQUESTS_PER_SECOND:
            if moment - recent[0] < 1:
                problem = f"a party may make {len(recent)} requests a second"
                raise Refused("too_many_requests", problem, "Wait a moment and repeat the command.")
            recent.popleft()
        recent.append(moment)

    def _open(self, party: Party, body: bytes) -> Session:
        plan, challenge = self._state.plan, rpc.parse(pb.Challenge, body)
        if challenge.version != PROTOCOL_VERSION:
            raise rpc.wrong_version()
        self.require_launched_for(challenge.plan_digest.hex())
        # A key that nothing can be sealed to must fail now, not when the result is due.
        seal_to(challenge.result_key, b"", b"")
        profiles = sorted({slot.program.sandbox for slot in plan.slots})
        self.confinement = tuple(self._sandbox.test(profile) for profile in profiles)
        key = RecipientKey.generate()
        try:
            transcript = Transcript(
                version=1,
                role=party.id,
                plan_digest=self._launched_for,
                nonce=challenge.nonce.hex(),
                clock=challenge.clock,
                result_key=challenge.result_key.hex(),
                instance_key=self.identity.instance_key,
                exchange_key=key.public.hex(),
                tls_certificate_sha256=self.identity.certificate_sha256.hex(),
                confinement=self.confinement,
            )
        except ValidationError:
            raise Refused("malformed", "the challenge's nonce or clock is invalid") from None
        evidence = self._collector.collect(plan.attestation, transcript.digest)
        return Session(party, Exchange(transcript=transcript, evidence=evidence), key)
