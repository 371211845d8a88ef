"""Who is calling: adopts the plan, answers challenges, and authenticates every other request."""

import asyncio
import time
from collections import Counter, deque
from dataclasses import dataclass, field

from pydantic import ValidationError

from attestation.evidence import EvidenceRefused
from attestation.platforms import Collector
from enclave.sandbox.launcher import Sandbox
from enclave.server.identity import Identity
from orchestrator.protocol import limits, rpc
from orchestrator.protocol.alerts import SignedAlert, key_of
from orchestrator.protocol.encoding import PROTOCOL_VERSION
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.exchange import Confinement, Exchange, Transcript, evidence_refusal
from orchestrator.protocol.generated.enclave_pb2 import AttestRequest, Challenge, SignedRequest
from orchestrator.protocol.outcomes import Source
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan, plan_digest
from orchestrator.protocol.rpc import UsedNumbers, verify_request
from orchestrator.protocol.sealing import RecipientKey, seal_to


def wrong_plan() -> Refused:
    advice = "Use the plan that was launched, or launch again with yours."
    return Refused("wrong_plan", "this enclave was launched for another plan", advice)


@dataclass
class Session:
    exchange: Exchange
    key: RecipientKey | None = field(repr=False)
    numbers: UsedNumbers = field(default_factory=UsedNumbers)

    @property
    def role(self) -> Role:
        return self.exchange.transcript.role


class Sessions:
    """A new exchange is added beside the old ones, so no challenge can displace a session."""

    def __init__(
        self, launched_for: str, identity: Identity, collector: Collector, sandbox: Sandbox
    ) -> None:
        self.launched_for = launched_for
        self._identity = identity
        self._collector = collector
        self._sandbox = sandbox
        self._plan: Plan | None = None
        self._sessions: dict[bytes, Session] = {}
        self._answered: dict[bytes, Session] = {}
        self._challenges: Counter[Role] = Counter()
        self._recent_requests: dict[str, deque[float]] = {
            caller: deque(maxlen=limits.REQUESTS_PER_SECOND) for caller in Source
        }
        self._one_at_a_time = asyncio.Lock()
        self.confinement: tuple[Confinement, ...] = ()

    @property
    def plan(self) -> Plan:
        if self._plan is None:
            raise Refused("unknown_exchange", "nobody has attested yet", "Run `attest` first.")
        return self._plan

    def of(self, role: Role) -> list[Session]:
        return [session for session in self._sessions.values() if session.role is role]

    def admit(self, attest: AttestRequest) -> None:
        """Refuse any plan but the one launched, and any caller whom that plan does not name."""
        if len(attest.plan) > limits.PLAN_BYTES or plan_digest(attest.plan) != self.launched_for:
            raise wrong_plan()
        plan = self._plan or Plan.decode(attest.plan)
        self._check_signature(plan, "Attest", attest.request)
        self._plan = plan

    async def answer(self, request: SignedRequest) -> Session:
        """A repeated challenge gets its first answer again, and so spends no quota."""
        role = Role(request.role)
        async with self._one_at_a_time:
            if request.signature not in self._answered:
                if self._challenges[role] >= limits.EXCHANGES_PER_PARTY:
                    raise Refused(
                        "too_many_exchanges",
                        f"a party may attest {limits.EXCHANGES_PER_PARTY} times",
                        "Use a workspace that has attested, or launch again.",
                    )
                self._challenges[role] += 1
                session = await asyncio.to_thread(self._open, role, request.body)
                self._answered[request.signature] = session
                self._sessions[session.exchange.transcript.digest] = session
        return self._answered[request.signature]

    def authenticate(self, method: str, request: SignedRequest) -> Session:
        session = self._sessions.get(request.exchange)
        if session is None or session.role != request.role:
            raise Refused("unknown_exchange", "this exchange is unknown", "Run `attest` first.")
        self._check_signature(self.plan, method, request)
        session.numbers.spend(request.number)
        return session

    def authenticate_alert(self, request: SignedRequest) -> SignedAlert:
        """Needs no exchange, since none is given during a run. A replay changes nothing."""
        instance = self._identity.certificate_sha256
        verify_request(key_of(self.plan, request.role), instance, "Alert", request)
        self._limit_rate(request.role)
        alert = SignedAlert.decode(request.body)
        alert.verify(self.plan, instance.hex())
        return alert

    def forget_exchange_keys(self) -> None:
        """After this, a recording of the uploads can never be opened."""
        for session in list(self._sessions.values()):
            session.key = None

    def _check_signature(self, plan: Plan, method: str, request: SignedRequest) -> None:
        if request.role not in list(Role):
            raise Refused("unknown_role", "the caller is neither owner nor evaluator")
        key = plan.party(Role(request.role)).key
        verify_request(key, self._identity.certificate_sha256, method, request)
        self._limit_rate(Role(request.role))

    def _limit_rate(self, caller: str) -> None:
        """Counts signed requests only, so nobody else can use up a party's share."""
        recent, now = self._recent_requests[caller], time.monotonic()
        if len(recent) == recent.maxlen and now - recent[0] < 1:
            problem = f"a party may make {recent.maxlen} requests a second"
            raise Refused("too_many_requests", problem, "Wait a moment and repeat the command.")
        recent.append(now)

    def _open(self, role: Role, body: bytes) -> Session:
        challenge = rpc.parse(Challenge, body)
        if challenge.version != PROTOCOL_VERSION:
            raise rpc.wrong_version()
        if challenge.plan_digest.hex() != self.launched_for:
            raise wrong_plan()
        # A key that nothing can be sealed to must fail now, not when the result is due.
        seal_to(challenge.result_key, b"", b"")
        profiles = sorted({self.plan.program(each).sandbox for each in Role})
        self.confinement = tuple(self._sandbox.test(profile) for profile in profiles)
        key = RecipientKey.generate()
        try:
            transcript = Transcript(
                version=1,
                role=role,
                plan_digest=self.launched_for,
                nonce=challenge.nonce.hex(),
                clock=challenge.clock,
                result_key=challenge.result_key.hex(),
                instance_key=self._identity.instance_key,
                exchange_key=key.public.hex(),
                tls_certificate_sha256=self._identity.certificate_sha256.hex(),
                confinement=self.confinement,
            )
        except ValidationError:
            raise Refused("malformed", "the challenge's nonce or clock is invalid") from None
        try:
            evidence = self._collector.collect(self.plan.attestation, transcript.digest)
        except EvidenceRefused as refusal:
            raise evidence_refusal(refusal) from None
        return Session(Exchange(transcript=transcript, evidence=evidence), key)
