"""Tells a person at a terminal how a party's steps are going, and what the other's program is."""

import math
import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli.verbs import Output
from orchestrator.ledger.attempts import Tally
from orchestrator.party.client import Client, Observer
from orchestrator.party.link import Attestation, Status
from orchestrator.party.rehearsal import Rehearsal
from orchestrator.party.results import Result
from orchestrator.plan import summary as plan_summary
from orchestrator.plan.wording import printable
from orchestrator.protocol.manifest import Approval
from orchestrator.protocol.parties import Party, Role
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.slots import Bundle, Kind
from orchestrator.receipt.view import cause_words
from orchestrator.review.program import Review, ReviewedProgram

if TYPE_CHECKING:
    from rich.progress import Progress

_IN_THE_VIEW_ALONE = ("responses", "replies")
_FILES_LISTED = 50
_LINES_UNASKED = 2000
_TAB = 8
_ON_OTHER_TERMS = (
    "but not with hidden lines by this author under this allow-list. `review --full` prints it."
)


class Narrator(Observer):
    """Prints what its `client` does, and gathers in `facts` what `--json` prints."""

    client: Client

    def __init__(self, output: Output) -> None:
        self.output = output
        self._bar: Progress | None = None
        self._awaited = ""
        self.facts: dict[str, Any] = {}

    @property
    def other(self) -> Role:
        return self.client.plan.other_slot(self.client.party).party.role

    def began(self, plan: Plan, other: Party) -> None:
        """A workspace remembers its plan, so say which one that is, and with whom."""
        self.output.label_simulated(plan.attestation.simulated)
        self._step("plan", f"{plan.digest[:16]}, with {other.name} as the {other.role}.")
        self.detail(f"Their key: {other.public_key}")

    def already_collected(self) -> None:
        self._caution("This plan has had its one run. What follows is that run's result.")
        self._caution("Another run needs `blindeval plan renew` and a new --workspace.")

    def checked(self, facts: dict[str, Any]) -> None:
        self.facts["check"] = facts
        if shown := facts.get("shown_to_other_party"):
            self.say(f"The {self.other} will read: {', '.join(shown)}", fg="yellow")

    def rehearsed(self, rehearsal: Rehearsal) -> None:
        self.facts["rehearsal"] = asdict(rehearsal)
        self._step("1 mock", f"Rehearsal here, with no TEE: {rehearsal.outcome}.")
        self.detail(f"Sandbox: {rehearsal.confinement}.")
        for warning in rehearsal.warnings:
            self._caution(f"Warning: {warning}")

    def attested(self, attestation: Attestation) -> None:
        self.facts["measurement"] = attestation.measurement
        self.facts["checks"] = [asdict(check) for check in attestation.checks]
        kind = "SIMULATED evidence" if attestation.simulated else "The evidence"
        self._step("2 attest", f"{kind} passed {len(attestation.checks)} checks.")
        self.detail(f"Image: {attestation.measurement}")
        for each in attestation.confinement:
            self.detail(f"Sandbox: {each.describe()}.", fg="red" if each.escapes else None)

    def hashing(self, bundle: Bundle, done: int, total: int) -> None:
        self._show_bar(f"Hashing the {bundle.words}", done, total)

    def sealing(self, bundle: Bundle, done: int, total: int) -> None:
        self._show_bar(f"Sealing the {bundle.words}", done, total)

    def uploading(self, bundle: Bundle, done: int, total: int) -> None:
        self._show_bar(f"Sending the {bundle.words}", done, total)

    def uploaded(self, bundle: Bundle, commitment: str) -> None:
        self.facts.setdefault("commitments", {})[bundle] = commitment
        step = "3 weights" if bundle.kind is Kind.MODEL else "4 prompts"
        self._step(step, f"Sealed and sent the {bundle.words}, committed as {commitment[:16]}.")

    def reviewed(self, review: Review) -> None:
        plan = review.plan
        self.facts |= {
            "manifest_digest": review.manifest.digest,
            "manifest": review.manifest.model_dump(mode="json"),
            "capacity_bits": review.capacity_bits,
            "program": None,
        }
        self._step("5 review", f"Manifest {review.manifest.digest[:16]} holds what you sent.")
        self.detail(plan_summary.describe_program(plan, review.slot))
        if review.uploaded_program:
            self._list(review.uploaded_program)
        for line in (plan_summary.describe_host(plan), *plan_summary.what_leaves(plan)):
            self.detail(line)
        for warning in review.warnings:
            self._caution(f"Warning: {warning}")

    def outdated(self, bundle: Bundle) -> None:
        self.facts.setdefault("outdated", []).append(bundle)
        changed = f"Warning: you have changed your {bundle.words} since the upload."
        self._caution(f"{changed} The run will use what was sent, unless you `upload` again.")

    def tallied(self, tally: Tally) -> None:
        self.facts["attempt"] = tally.number
        self.detail(tally.describe())

    def approved(self, approval: Approval) -> None:
        self.facts["manifest_digest"] = approval.manifest_digest
        counted = ""
        if approval.counted:
            self.facts["attempt"] = approval.counted.attempt.number
            counted = f", as attempt {approval.counted.attempt.number:,}"
        self._step("5 approve", f"Approved manifest {approval.manifest_digest[:16]}{counted}.")

    def waiting(self, status: Status) -> None:
        if status.waiting_for != self._awaited:
            self._awaited = status.waiting_for
            self._step("", f"Waiting for {status.waiting_for}.", dim=True)
        if status.progress:
            self._show_bar("Running", *status.progress, in_bytes=False)

    def lost(self, problem: str, seconds: float) -> None:
        self.close()
        wait = f"{math.ceil(seconds / 60):,} minutes" if seconds > 90 else f"{seconds:.0f} seconds"
        _warn(f"Warning: {problem}. Trying again for up to {wait}. Ctrl-C loses nothing.")

    def regained(self) -> None:
        _warn("The enclave answers again.")

    def kept(self, others_result: Path) -> None:
        self.facts["others_result"] = others_result
        self.detail(f"Kept the {self.other}'s sealed result: {others_result}")
        self.detail("If the enclave is lost before your turn, send that file, and ask for yours.")

    def set_aside(self, folder: Path) -> None:
        self.facts["set_aside"] = folder
        self.detail(f"The last enclave ended before you approved. Its receipt is now in {folder}.")

    def collected(self, result: Result) -> None:
        self.facts |= {k: v for k, v in asdict(result).items() if k not in _IN_THE_VIEW_ALONE}
        self._step("6 release", f"Outcome: {result.outcome}.")
        if result.cause:
            self.detail(f"Cause, told to you alone: your program {cause_words(result.cause)}.")
        if result.log:
            self.detail(f"The model never loaded, so no attempt is spent. Its log: {result.log}")
        for name, value in result.metrics.items():
            self.detail(f"{name}: {'no value' if value is None else value}")
        if result.responses:
            self.detail(f"Your view holds {len(result.responses):,} of the model's replies.")
        if omitted := result.replies_omitted:
            self._caution(f"{omitted:,} later replies did not fit in the plan's responses_bytes.")
        self._step("7 teardown", "The enclave wiped both secrets, then signed the receipt.")
        self.detail(f"Receipt: {result.receipt}")
        self.detail(f"Your view: {result.view}")
        if result.others_result:
            self.detail(f"Send this if the {self.other} has not collected: {result.others_result}")

    def read(self, program: ReviewedProgram, full: bool) -> None:
        """Prints what is left to read of a program: its source, or what has changed in it."""
        if not self.facts.get("program"):
            self._list(program)
        facts, files = self.facts["program"], program.files
        if not full and program.changes is not None:
            facts["changes"] = [asdict(change) for change in program.changes]
            for change in program.changes:
                note = f": {change.note}" if change.note else ""
                _print(self.output, f"{change.name}, {change.kind}{note}", change.diff, "diff")
        elif not full and program.stock:
            self.say("`review --full` prints its source.")
        elif not full and (count := sum(len(f.raw_lines or ()) for f in files)) > _LINES_UNASKED:
            self.say(f"Its {count:,} lines are not printed: use `review --full` or `--export DIR`.")
        else:
            facts["source"] = [{"path": file.name, "lines": file.lines} for file in files]
            for file in files:
                language = "python" if file.is_python else "text"
                _print(self.output, file.name, file.lines or (), language, file.hidden_lines)

    def _list(self, program: ReviewedProgram) -> None:
        self.facts["program"] = program.facts()
        for line, colour in _listing(program):
            self.detail(line, fg=colour)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def say(self, line: str, **style: Any) -> None:
        self.close()
        self.output.say(line, **style)

    def _step(self, step: str, text: str, **style: Any) -> None:
        self.say(f"{step:<11}{text}", **style)

    def detail(self, text: str, **style: Any) -> None:
        self._step("", text, **style)

    def _caution(self, text: str) -> None:
        self.detail(text, fg="yellow")

    def _show_bar(self, label: str, done: int, total: int, in_bytes: bool = True) -> None:
        if self.output.as_json or not sys.stderr.isatty():
            return
        if self._bar is None or self._bar.tasks[0].description != label:
            self.close()
            self._bar = _start_bar(label, total, in_bytes)
        self._bar.update(self._bar.task_ids[0], completed=done)


def _warn(text: str) -> None:
    """On stderr, so that whoever waits for `--json` hears it too."""
    click.secho(printable(text), fg="yellow", err=True)


def _start_bar(label: str, total: int, in_bytes: bool) -> "Progress":
    from rich import progress
    from rich.console import Console

    rate = [progress.DownloadColumn(), progress.TransferSpeedColumn()] if in_bytes else []
    bar = progress.Progress(
        *progress.Progress.get_default_columns(),
        *rate,
        console=Console(stderr=True),
        transient=True,
    )
    bar.add_task(label, total=total)
    bar.start()
    return bar


def _listing(program: ReviewedProgram) -> Iterator[tuple[str, str | None]]:
    """Each line with its colour."""
    files = program.files
    if folder := program.folder:
        yield f"Program {program.digest[:16]} has {len(files):,} file(s), in {folder}:", None
    else:
        yield f"It is unmodified {program.stock}. This installation's copy has these files:", None
    for file in files[:_FILES_LISTED]:
        hidden = f", {len(file.hidden_lines):,} lines hidden" if file.hidden_lines else ""
        imports = f" imports {', '.join(file.imports)}" if file.imports else ""
        yield f"  {file.name} ({file.entry.size:,} bytes{hidden}){imports}", None
    if len(files) > _FILES_LISTED:
        yield f"  and {len(files) - _FILES_LISTED:,} more, which --json lists", None
    warnings = [f"Warning: {file.name} {each}." for file in files for each in file.warnings]
    for warning in warnings[:_FILES_LISTED]:
        yield warning, "yellow"
    if len(warnings) > _FILES_LISTED:
        yield f"And {len(warnings) - _FILES_LISTED:,} more warnings, which --json lists.", "yellow"
    if program.stock and program.folder:
        yield f"It is an unmodified copy of {program.stock}.", "green"
    if baseline := program.baseline:
        day = f"{datetime.fromtimestamp(baseline.clock, UTC):%Y-%m-%d}"
        if program.changes:
            count, which = len(program.changes), baseline.digest[:16]
            yield f"{count:,} file(s) differ from version {which}, approved on {day}.", "yellow"
        elif program.approved_before:
            yield f"What is shown is the very version that you approved on {day}.", "green"
        else:
            yield f"Warning: you approved this text on {day}, {_ON_OTHER_TERMS}", "yellow"
    for line in program.assurances:
        yield line, None


def _print(
    output: Output, title: str, lines: Sequence[str], language: str, marked: Collection[int] = ()
) -> None:
    output.say()
    output.say(f"==> {title} <==" + ("  Hidden lines have a pointer." if marked else ""), bold=True)
    if output.as_json or not lines:
        return
    from rich.console import Console
    from rich.syntax import Syntax

    # Wrapped and never cropped, or code could hide beyond the right edge. The numbers also tell
    # the file's lines from ours.
    syntax = Syntax(
        "\n".join(line.expandtabs(_TAB) for line in lines),
        language,
        theme="ansi_dark",
        line_numbers=True,
        word_wrap=True,
        highlight_lines=set(marked),
    )
    Console().print(syntax)
