"""A sandbox that can be weakened, for the simulator and a rehearsal. The image lacks it."""

from collections.abc import Collection, Iterator, Sequence

from enclave.sandbox.launcher import Sandbox, require_no_escape
from enclave.sandbox.spec import Layers
from enclave.sandbox.vault import Vault
from orchestrator.protocol.exchange import Confinement
from orchestrator.protocol.slots import Profile


class LenientSandbox(Sandbox):
    """`without` names layers to leave out: landlock, seccomp, bubblewrap, uid, tracer,
    memory_scratch or mapping_limit.

    Whoever runs it can read the secrets anyway, so the machine's log and disk need not be closed.
    """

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
