"""A party's half of a plan: its key, its program and its mock, in one file that it signs.

A half has no place for the host, the attestation, the arbiter, the budgets, replies or the other
party's program, so its author cannot set them. It has no ids: the plan's writer chooses those.
"""

import re
import tempfile
from pathlib import Path
from typing import Annotated, Literal, Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import Field, model_validator

from orchestrator.confined.program import ProgramContext
from orchestrator.confined.stock import stock_evaluation
from orchestrator.plan.changes import Change, changes, without_ids
from orchestrator.protocol import limits
from orchestrator.protocol.encoding import Document, Format, Hex, labelled
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.parties import Party, Role
from orchestrator.protocol.plan import BenchmarkName, Interface, Plan
from orchestrator.protocol.release import Metric
from orchestrator.protocol.signatures import require_signature
from orchestrator.protocol.slots import Kind, Program, Slot
from orchestrator.storage.files import json_bytes, write_new_file
from orchestrator.storage.stored import read_document

HALF_BYTES = 4 * limits.MIB
_START_BYTES = 4096
_ASK_AGAIN = "Ask its author for the file that `blindeval plan publish` wrote."


class Benchmark(Document):
    """The part of a half that only an evaluator has. `calls` are those that its program needs."""

    name: BenchmarkName
    calls: tuple[Literal["generate", "loglikelihood"], ...] = Field(min_length=1, max_length=2)
    metrics: tuple[Metric, ...] = Field(min_length=1, max_length=limits.METRICS)
    mock_prompts: str


class Half(Document):
    """The signature shows that the key's holder wrote it, but not who that holder is."""

    format: Literal["blindeval-half"]
    version: Annotated[int, Format.HALF]
    party: Party
    program: Program
    interface: Interface | None
    benchmark: Benchmark | None
    signature: Hex

    @model_validator(mode="after")
    def _keeps_to_its_own_side(self) -> Self:
        is_owner = self.role is Role.OWNER
        if (self.interface is not None, self.benchmark is None) != (is_owner, is_owner):
            raise ValueError("an owner gives the interface alone, and an evaluator the benchmark")
        if self.program.is_stock and self.program.code not in self.kind.stock:
            raise ValueError(f"its program is no stock {self.kind} program")
        metrics = self.benchmark.metrics if self.benchmark else ()
        has_ids = any(name not in list(Role) for metric in metrics for name in metric.to)
        if has_ids or self.party.given_id or self.program.kind or self.program.party:
            raise ValueError("a half names a party by its role, and has no id, kind or party")
        return self

    @classmethod
    def of(cls, plan: Plan, role: Role, mock_prompts: str, key: Ed25519PrivateKey) -> Self:
        plan = without_ids(plan)
        slot = slot_of_role(plan, role)
        benchmark = Benchmark(
            name=plan.benchmark,
            calls=plan.interface.calls,
            metrics=plan.release.metrics,
            mock_prompts=mock_prompts,
        )
        return cls(
            **Format.HALF.heading,
            party=slot.party,
            program=slot.program,
            interface=plan.interface if role is Role.OWNER else None,
            benchmark=benchmark if role is Role.EVALUATOR else None,
            signature="00",
        ).signed(key)

    @property
    def role(self) -> Role:
        return self.party.role

    @property
    def kind(self) -> Kind:
        return Kind.MODEL if self.role is Role.OWNER else Kind.EVALUATION

    def signed(self, key: Ed25519PrivateKey) -> Self:
        return self.model_copy(update={"signature": key.sign(self.signed_bytes).hex()})

    def departures(self, plan: Plan) -> list[Change]:
        """Where the plan is not as this half says. It may use fewer calls than an owner offers."""
        plan = without_ids(plan)
        slot = slot_of_role(plan, self.role)
        found = changes(self.party, slot.party, ("parties", self.role))
        found += changes(self.program, slot.program, ("programs", self.kind))
        calls = plan.interface.calls
        if offered := self.interface:
            if set(calls) <= set(offered.calls):
                offered = offered.model_copy(update={"calls": calls})
            found += changes(offered, plan.interface, ("interface",))
        if benchmark := self.benchmark:
            if benchmark.name != plan.benchmark:
                found.append(Change(("benchmark",), benchmark.name, plan.benchmark))
            if not set(benchmark.calls) <= set(calls):
                found.append(Change(("interface", "calls"), [*benchmark.calls], [*calls]))
            asked = plan.release.model_copy(update={"metrics": benchmark.metrics})
            found += changes(asked, plan.release, ("release",))
        return found

    @property
    def signed_bytes(self) -> bytes:
        return labelled("half", self.model_copy(update={"signature": "00"}).encode())


def slot_of_role(plan: Plan, role: Role) -> Slot:
    return plan.model if role is Role.OWNER else plan.evaluation


def is_half(path: Path) -> bool:
    """For an option that also takes another kind of file. A mailed half may have been renamed."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(_START_BYTES).replace(b"\0", b"")
    return path.suffix == ".half" or bool(re.search(rb'"format"\s*:\s*"blindeval-half"', start))


def read_half(path: Path, role: Role | None = None) -> Half:
    """Checks the signature against the key in the half. With a `role`, it must be that party's."""
    half = read_document(path, Half, Format.HALF, HALF_BYTES, "bad_half", _ASK_AGAIN)
    signature = bytes.fromhex(half.signature)
    try:
        require_signature(half.party.key, signature, half.signed_bytes, f"the half {path}")
    except Refused as refusal:
        refusal.advice = f"It has been changed. {_ASK_AGAIN}"
        raise
    if role not in (None, half.role):
        problem = f"{path} is the {half.role}'s half, and the {role}'s is needed here"
        raise BadInput("wrong_half", problem, "Check the path.")
    return half


def write_half(path: Path, half: Half) -> None:
    data = json_bytes(half.model_dump(mode="json"))
    if len(data) > HALF_BYTES:
        problem = f"the half would be over {HALF_BYTES:,} bytes"
        raise BadInput("file_too_large", problem, "Leave out --prompts, and send the mock apart.")
    write_new_file(path, data, private=False)


def mock_prompts_in(path: Path, plan: Plan, party: Party) -> str:
    """For `party`'s rehearsal. An owner's mock is its interface, which must be the plan's."""
    half = read_half(path, plan.other_slot(party).party.role)
    for change in half.departures(plan):
        if change.key[0] == "interface" or change.key[-1] == "public_key":
            problem = f"your plan is not the one for {path}. {change.sentence.removesuffix('.')}"
            raise BadInput("wrong_mock", problem, "Check that you both hold the same plan.")
    return half.benchmark.mock_prompts if half.benchmark else ""


def invent_mock_prompts(plan: Plan, prompts: Path) -> str:
    """Only a stock program may write them. A user's own file could be the secret, by a slip."""
    code = plan.evaluation.program.code
    stock = stock_evaluation(code)
    if not (stock and stock.write_mock):
        problem = f"the program {code} has no mock but the built-in one"
        raise BadInput("bad_usage", problem, "Leave out --prompts.")
    if not prompts.exists():
        raise BadInput("not_found", f"there is no {prompts}", "Check the path.")
    with tempfile.TemporaryDirectory() as folder:
        mock = Path(folder, "mock-prompts.jsonl")
        stock.write_mock(prompts, mock, ProgramContext(**plan.context_of(plan.evaluation)))
        return mock.read_text("utf-8")
