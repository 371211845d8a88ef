"""Remembers, beside a key, the one enclave that it has approved for each plan.

A host who could get a second instance approved could rerun an evaluation until it liked the score.
"""

import contextlib
import os
from pathlib import Path
from typing import Annotated

from orchestrator.protocol.encoding import Document, Hex32
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.formats import Format
from orchestrator.protocol.manifest import Approval
from orchestrator.storage import stored
from orchestrator.storage.files import write_file
from orchestrator.storage.places import approvals_path


class _Chosen(Document):
    version: Annotated[int, Format.KEY_RECORD] = Format.KEY_RECORD.version
    instance: Hex32


class _Given(Document):
    version: Annotated[int, Format.KEY_RECORD] = Format.KEY_RECORD.version
    approval: Approval


class ApprovalBook:
    def __init__(self, key: Path, plan_digest: str) -> None:
        self._folder = approvals_path(key) / plan_digest
        self._chosen = self._folder / "instance.json"

    def require_free_or(self, instance: bytes) -> None:
        try:
            chosen = stored.load(self._chosen, _Chosen)
        except stored.Damaged:
            problem = f"{self._chosen}, which names the enclave that this key approved, is damaged"
            advice = "Restore it from a copy. For another attempt, run `blindeval plan renew`."
            raise Refused("second_instance", problem, advice) from None
        if chosen and chosen.instance != instance.hex():
            raise Refused(
                "second_instance",
                "this key has already approved another enclave for this plan",
                "Collect from that one. For another attempt, run `blindeval plan renew`.",
            )

    def require_writable(self) -> None:
        book = self._folder.parent
        if not os.access(book if book.exists() else book.parent, os.W_OK):
            problem = f"cannot write {book}, where this key's approvals are recorded"
            raise BadInput("key_folder_read_only", problem, "Keep the key in a writable folder.")

    def record(self, instance: bytes, approval: Approval) -> None:
        """Called before the approval is sent, so that a crash cannot forget it."""
        self._folder.parent.mkdir(mode=0o700, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            write_file(self._chosen, _Chosen(instance=instance.hex()).encode(), replace=False)
        self.require_free_or(instance)
        stored.save(self._folder / f"{approval.manifest_digest}.json", _Given(approval=approval))
