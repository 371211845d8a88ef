"""Whose turn it is, and which verb comes next."""

from dataclasses import dataclass

from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.lifecycle import Phase
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan


@dataclass(frozen=True)
class Status:
    """`next_verb` is this party's next step. It is due now only if `waiting_for` is empty."""

    phase: str
    next_verb: str | None
    waiting_for: str = ""
    progress: tuple[int, int] | None = None

    def describe(self) -> str:
        if self.phase == Phase.CLOSED:
            return "The enclave has wiped itself and is exiting. It has nothing more to give."
        if self.next_verb is None:
            return "Done: the receipt and your view are in the workspace."
        if (self.phase, self.next_verb) == (Phase.LOAD_FAILED, "upload"):
            return "Your model failed to load. `run` fetches its log, or sends your mended files."
        if self.waiting_for:
            return f"Waiting for {self.waiting_for}. Your next step is `{self.next_verb}`."
        return f"Your turn: run `{self.next_verb}`."


def status_of(plan: Plan, role: Role, state: pb.State, reviewed_manifest: bytes) -> Status:
    phase, other = state.phase, role.other
    if phase == Phase.UPLOADING:
        if set(plan.bundles(role)) <= set(state.uploaded):
            return Status(phase, "review", f"the {other} to `upload`")
        return Status(phase, "upload")
    if phase == Phase.APPROVING:
        if role in state.approved:
            return Status(phase, "collect", f"the {other} to `approve`")
        return Status(phase, "approve" if reviewed_manifest == state.manifest else "review")
    if phase == Phase.LOAD_FAILED:
        if role is Role.OWNER:
            return Status(phase, "upload")
        return Status(phase, "review", "the owner to mend its model, which failed to load")
    if phase == Phase.RELEASING:
        first = "" if role in state.may_collect else f"the {other} to `collect` first"
        return Status(phase, "collect", first)
    if phase == Phase.CLOSED:
        return Status(phase, "collect")
    steps = plan.release.progress_steps_for(role)
    return Status(phase, "collect", "the run to end", (state.progress, steps) if steps else None)
