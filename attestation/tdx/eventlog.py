"""Replays a boot log into the four RTMRs. Only digests are signed, so nothing else is read."""

import hashlib

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from attestation.certificates import refusing
from attestation.checks import Checklist
from attestation.evidence import EvidenceRefused
from attestation.tdx.binary import Reader

SHA384 = 0x000C
NO_ACTION = 3
SPEC_ID = b"Spec ID Event03\0"


class _JsonEvent(BaseModel, defer_build=True):
    imr: int = Field(ge=0, le=3)
    digest: str = Field(pattern="^[0-9a-fA-F]{96}$")


def replay(log: bytes) -> tuple[tuple[str, ...], int]:
    """The RTMRs and the number of events of a firmware's CCEL, or of a dstack guest's JSON log."""
    events = _json_events(log) if log.lstrip().startswith(b"[") else _read_ccel(log)[0]
    registers = [bytes(48)] * 4
    for index, digest in events:
        registers[index] = hashlib.sha384(registers[index] + digest).digest()
    return tuple(register.hex() for register in registers), len(events)


def without_padding(ccel: bytes) -> bytes:
    return ccel[: _read_ccel(ccel)[1]]


def check_event_log(checks: Checklist, log: bytes, rtmrs: tuple[str, ...]) -> None:
    with checks.step("event log") as passed:
        replayed, events = replay(log)
        # The kernel leaves run-time extensions of RTMR3 out of the firmware's log.
        last = 2 if replayed[3] == bytes(48).hex() != rtmrs[3] else 3
        for index in range(last + 1):
            if replayed[index] != rtmrs[index]:
                problem = f"expected RTMR{index} {rtmrs[index]}, found {replayed[index]}"
                raise EvidenceRefused("event_log_mismatch", problem)
        passed(f"{events} events replay to RTMR0 to RTMR{last}")


def _json_events(log: bytes) -> list[tuple[int, bytes]]:
    problem = "each event of a JSON log needs an imr from 0 to 3 and a SHA-384 digest"
    with refusing((ValidationError,), "malformed_evidence", problem):
        events = TypeAdapter(list[_JsonEvent]).validate_json(log)
    return [(event.imr, bytes.fromhex(event.digest)) for event in events]


def _read_ccel(log: bytes) -> tuple[list[tuple[int, bytes]], int]:
    """The (RTMR, digest) pairs of a CCEL, and the number of bytes before its padding."""
    reader = Reader(log, "event log")
    digest_sizes = _read_spec_event(reader)
    events = []
    while log[reader.offset : reader.offset + 8].strip(b"\0\xff"):
        index, event_type = reader.number(4), reader.number(4)
        digests = _read_digests(reader, digest_sizes)
        reader.sized(4)
        if index == 0 or event_type == NO_ACTION:  # index 0 is MRTD, which has no replay
            continue
        if index > 4 or SHA384 not in digests:
            raise reader.malformed("has an event with no register or no SHA-384 digest")
        events.append((index - 1, digests[SHA384]))
    return events, reader.offset


def _read_spec_event(reader: Reader) -> dict[int, int]:
    reader.take(4 + 4 + 20)
    spec = Reader(reader.sized(4), "event log's first record")
    spec.expect("signature", SPEC_ID)
    spec.take(8)
    sizes = {spec.number(2): spec.number(2) for _ in range(spec.number(4))}
    if sizes.get(SHA384) != 48:
        raise reader.malformed("does not use SHA-384")
    return sizes


def _read_digests(reader: Reader, sizes: dict[int, int]) -> dict[int, bytes]:
    digests = {}
    for _ in range(reader.number(4)):
        algorithm = reader.number(2)
        if algorithm not in sizes:
            raise reader.malformed(f"uses the undeclared hash {algorithm:#x}")
        digests[algorithm] = reader.take(sizes[algorithm])
    return digests
