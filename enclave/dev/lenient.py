"""A sandbox that can be weakened, for the simulator and a rehearsal. The image lacks it."""

import contextlib
import os
from collections.abc import Collection, Iterator, Sequence

from enclave.sandbox import libc
from enclave.sandbox.launcher import Sandbox, require_no_escape
from enclave.sandbox.process import Confined
from enclave.sandbox.spec import Layers
from enclave.sandbox.vault import Vault
from orchestrator.protocol import limits
from orchestrator.protocol.exchange import Confinement
from orchestrator.protocol.slots import Profile


class _ConfinedOnDisk(Confined):
    """Also measures a scratch folder that is on the disk, which a real enclave refuses to have."""

    def _named_bytes(self, mounts: Collection[os.statvfs_result]) -> int | None:
        """None when the tree is too big, too deep or closed to us, and so cannot be measured."""
        if mounts:
            return super()._named_bytes(mounts)
        total = entries = 0
        pending = [(str(self.spec.cell.scratch), 0)]
        while pending:
            folder, depth = pending.pop()
            try:
                with os.scandir(folder) as listing:
                    for entry in listing:
                        entries += 1
                        if entries > limits.SCRATCH_ENTRIES or depth >= limits.SCRATCH_DEPTH:
                            return None
                        with contextlib.suppress(FileNotFoundError):
                            total += entry.stat(follow_symlinks=False).st_blocks * libc.BLOCK_BYTES
                        if entry.is_dir(follow_symlinks=False):
                            pending.append((entry.path, depth + 1))
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError:
                return None
        return total


class LenientSandbox(Sandbox):
    """`without` names layers to leave out: landlock, seccomp, bubblewrap, uid, tracer,
    memory_scratch or mapping_limit.

    Whoever runs it can read the secrets anyway, so the machine's log and disk need not be closed.
    """

    _confined = _ConfinedOnDisk

    def __init__(
        self,
        vault: Vault,
        *,
        tolerate_escapes: bool,
        without: Collection[str] = (),
        also_readable: Sequence[str] = (),
    ) -> None:
        super().__init__(vault)
        self._tolerate_escapes = tolerate_escapes
        self._without = without
        self.also_readable = also_readable

    def _judge(self, layers: Layers, confinement: Confinement) -> None:
        if not self._tolerate_escapes:
            require_no_escape(confinement)

    def _candidates(self, profile: Profile) -> Iterator[Layers]:
        without = self._without
        for layers in super()._candidates(profile):
            if layers.own_uid and "uid" in without:
                continue
            if layers.bubblewrap and "bubblewrap" in without:
                continue
            yield layers._replace(
                landlock_abi=0 if "landlock" in without else layers.landlock_abi,
                seccomp=layers.seccomp and "seccomp" not in without,
                traced=layers.traced and "tracer" not in without,
                memory_scratch=layers.memory_scratch and "memory_scratch" not in without,
                mapping_bytes=None if "mapping_limit" in without else layers.mapping_bytes,
                flushed=False,
            )
