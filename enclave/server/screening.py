"""Has a redacted program checked in the sandbox, and makes the copy that the other party reads."""

import secrets
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from enclave.sandbox.launcher import Sandbox
from enclave.sandbox.process import Overrun
from enclave.sandbox.spec import Job
from enclave.sandbox.vault import Vault
from enclave.server.upload import Upload, storage_refusal
from orchestrator.protocol import limits
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.plan import OWN_CODE, Program
from orchestrator.protocol.redaction import RedactedIndex, Redaction, Verdict, redacted_copy
from orchestrator.protocol.slots import AllowList

_CHECKER = "orchestrator.confined.redaction.checker"
# A refusal travels in a gRPC trailer, which is small.
_QUOTED_BYTES = 1000
_CHECK_AT_HOME = "`check` finds the same at home, and says more."


@dataclass(frozen=True)
class RedactedCopy:
    redaction: Redaction
    index: RedactedIndex
    files: dict[str, bytes]

    def pieces(self) -> Iterator[bytes]:
        yield self.index.encode()
        for data in self.files.values():
            for offset in range(0, len(data), limits.SEGMENT_BYTES):
                yield data[offset : offset + limits.SEGMENT_BYTES]


class Screening:
    """Checks one party's uploads, one at a time."""

    def __init__(self, allow: AllowList, vault: Vault, sandbox: Sandbox) -> None:
        self._allow = allow
        self._vault = vault
        self._sandbox = sandbox
        self._lock = threading.Lock()
        self._checks_left = limits.REDACTION_CHECKS
        self._passed: tuple[Upload, RedactedCopy] | None = None

    def copy_of(self, upload: Upload) -> RedactedCopy | None:
        passed = self._passed
        return passed[1] if passed and passed[0] is upload else None

    def check(self, upload: Upload, require_wanted: Callable[[], object]) -> None:
        """Blocks until the checker is gone. It is killed as soon as `require_wanted` raises."""
        with self._lock:
            require_wanted()
            if self.copy_of(upload):
                return
            if (left := self._checks_left - 1) < 0:
                problem = f"this enclave has checked {limits.REDACTION_CHECKS} of your uploads"
                raise Refused("too_many_checks", problem, "Launch another.")
            self._checks_left = left
            assert upload.index is not None
            try:
                paths = [file.path for file in upload.index.files]
                sources = {path: (upload.tree / path).read_bytes() for path in paths}
                verdict = self._verdict_on(sources, require_wanted)
            except OSError as error:
                require_wanted()
                raise storage_refusal(error) from None
            if verdict.violations:
                found = "; ".join(map(str, verdict.violations)).encode("ascii", "backslashreplace")
                problem = f"the program cannot be shown redacted: {found[:_QUOTED_BYTES].decode()}"
                raise Refused("redaction_refused", problem, _CHECK_AT_HOME)
            index, files = redacted_copy(sources, verdict, secrets.token_hex(32))
            shown = index.commitment(upload.cipher.bundle)
            redaction = Redaction(checker=verdict.checker, shown=shown)
            self._passed = (upload, RedactedCopy(redaction, index, files))

    def forget(self) -> None:
        self._passed = None

    def _verdict_on(
        self, sources: dict[str, bytes], require_wanted: Callable[[], object]
    ) -> Verdict:
        budget = Program(
            code=OWN_CODE,
            shown="sealed",
            memory_mib=limits.REDACTION_MEMORY_BYTES // limits.MIB,
            scratch_mib=1,
            threads=16,
        )
        with self._vault.temporary_cell() as cell:
            # Under numbers, as data: nothing in the checker could import one of them.
            for number, (path, data) in enumerate(sources.items()):
                (cell.asset / str(number)).write_bytes(path.encode() + b"\n" + data)
            (cell.code / "allow.json").write_bytes(self._allow.encode())
            inside = self._sandbox.layers(budget.sandbox).view_of(cell)
            places = {"sources": str(inside.asset), "allow": str(inside.code / "allow.json")}
            try:
                with self._sandbox.start(budget, cell, Job(_CHECKER, places)) as checker:
                    seconds, most_bytes = limits.REDACTION_SECONDS, limits.VERDICT_BYTES
                    answer = checker.answer(seconds, most_bytes, require_wanted)
            except Overrun as overrun:
                raise _failed(str(overrun)) from None
        try:
            return Verdict.decode(answer)
        except Refused:
            raise _failed("gave no verdict; the image may lack syft-restrict") from None


def _failed(cause: str) -> Refused:
    advice = "If `check` passes at home, repeat `upload` or make the program smaller."
    return Refused("redaction_failed", f"the enclave's check of the program {cause}", advice)
