"""Has a redacted program checked in the sandbox, and makes the copy that the other party reads."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass

from enclave.sandbox.launcher import Sandbox
from enclave.sandbox.process import Overrun
from enclave.sandbox.spec import Job
from orchestrator.protocol import limits
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.index import Redaction, Verdict, redacted_copy
from orchestrator.protocol.slots import OWN_CODE, Program, Slot

_CHECKER = "orchestrator.confined.redaction.checker"
# A refusal travels in a gRPC trailer, which is small.
_QUOTED_BYTES = 1000
_CHECK_AT_HOME = "`check` finds the same at home, and says more."


@dataclass(frozen=True)
class RedactedCopy:
    redaction: Redaction
    # The index, and then the files, as `ReadProgram` sends them.
    pieces: list[bytes]


def screen(
    slot: Slot, sources: dict[str, bytes], sandbox: Sandbox, require_wanted: Callable[[], object]
) -> RedactedCopy:
    """Blocks until the checker is gone. It is killed as soon as `require_wanted` raises."""
    budget = Program(
        code=OWN_CODE,
        shown="sealed",
        memory_mib=limits.REDACTION_MEMORY_BYTES // limits.MIB,
        scratch_mib=1,
        threads=16,
    )
    with sandbox.vault.temporary_cell() as cell:
        # Under numbers, as data: nothing in the checker could import one of them.
        for number, (path, data) in enumerate(sources.items()):
            (cell.asset / str(number)).write_bytes(path.encode() + b"\n" + data)
        (cell.code / "allow.json").write_bytes(slot.program.allow.encode())
        inside = sandbox.layers(budget.sandbox).view_of(cell)
        places = {"sources": str(inside.asset), "allow": str(inside.code / "allow.json")}
        try:
            with sandbox.start(budget, cell, Job(_CHECKER, places)) as checker:
                seconds, most_bytes = limits.REDACTION_SECONDS, limits.VERDICT_BYTES
                answer = checker.answer(seconds, most_bytes, require_wanted)
        except Overrun as overrun:
            raise _failed(str(overrun)) from None
    try:
        verdict = Verdict.decode(answer)
    except Refused:
        raise _failed("gave no verdict; the image may lack syft-restrict") from None
    if verdict.violations:
        found = "; ".join(map(str, verdict.violations)).encode("ascii", "backslashreplace")
        problem = f"the program cannot be shown redacted: {found[:_QUOTED_BYTES].decode()}"
        raise Refused("redaction_refused", problem, _CHECK_AT_HOME)
    index, files = redacted_copy(sources, verdict, secrets.token_hex(32))
    size = limits.SEGMENT_BYTES
    pieces = [data[at : at + size] for data in files.values() for at in range(0, len(data), size)]
    redaction = Redaction(checker=verdict.checker, shown=index.commitment(slot.code))
    return RedactedCopy(redaction, [index.encode(), *pieces])


def _failed(cause: str) -> Refused:
    advice = "If `check` passes at home, repeat `upload` or make the program smaller."
    return Refused("redaction_failed", f"the enclave's check of the program {cause}", advice)
