"""The verbs that `blindeval-owner` and `blindeval-evaluator` share."""

import contextlib
import json
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli.case_report import warn_undelivered
from orchestrator.cli.options import path_option
from orchestrator.cli.output import Output, bad_usage, command
from orchestrator.protocol.errors import BadInput, BlindevalError, Refused
from orchestrator.protocol.outcomes import Outcome

if TYPE_CHECKING:
    from orchestrator.cli.narrator import Narrator
    from orchestrator.party.collecting import Result
    from orchestrator.party.party import Party
    from orchestrator.party.reviewing import Review
    from orchestrator.party.status import Status
    from orchestrator.review.program import ShownProgram

Step = Callable[..., None]

_LOG_LINES_SHOWN = 200
_USUAL_PLAN = "plan.toml"

_FAILURE_ADVICE = {
    Outcome.HELD: "An alert withheld the scores.",
    Outcome.ABORTED: "A party ended it.",
    Outcome.INTERRUPTED: "The enclave was stopped, or could not start the programs. If neither "
    "party had approved, launch again and repeat `run` with the new --enclave. If one had, "
    "`blindeval plan renew` makes the plan for another attempt.",
    Outcome.TIMED_OUT: "Raise run_seconds or setup_seconds in a new plan.",
}


@dataclass(frozen=True)
class Call:
    """One invocation of a verb."""

    party: "Party"
    output: Output
    narrator: "Narrator"
    plan_file: Path | None

    def report(self, **fields: Any) -> None:
        self.output.result({**self.fields, **fields})

    def report_status(self, status: "Status") -> None:
        self.output.say(status.describe())
        if status.progress:
            self.output.say("Progress: {} of {} steps.".format(*status.progress))
        self.report(**asdict(status))

    @property
    def fields(self) -> dict[str, Any]:
        plan = self.party.plan
        return {
            "simulated": plan.attestation.simulated,
            "plan_digest": plan.digest,
            **self.narrator.facts,
        }


_out_option = path_option("--out", "DIR", "Also copy the receipt and your view into DIR.")
_mock_option = path_option("--mock", "PATH", "The other party's mock or half. Default: built in.")
_wait_option = click.option("--wait", is_flag=True, help="Wait for the other party if need be.")


@click.argument("path", type=Path, required=False)
@click.option("--show-text", is_flag=True, help="Print how one item of each kind will be asked.")
def check(call: Call, show_text: bool) -> None:
    """Check your files before launch. Without --plan, PATH is not remembered."""
    facts = call.party.check(show_text=show_text)
    for name, value in facts.items():
        # The narrator has said the first two.
        if name not in ("shown_to_other_party", "attempt", "examples"):
            call.output.say(f"{name}: {value if isinstance(value, str) else json.dumps(value)}")
    for kind, text in facts.get("examples", {}).items():
        call.output.say(f"One {kind} item, as it will be asked:", bold=True)
        for line in text.splitlines():
            call.output.say(f"  {line}")
    call.output.result(facts)


@path_option("--out", "PATH", "Where to write it. Default: in the workspace.")
@path_option("--dataset", "syft://EMAIL/NAME", "Instead, pair it and your secret as a dataset.")
@path_option("--mock-half", "PATH", "With --dataset: your own mock files for it.")
def mock(call: Call, out: Path | None, dataset: Path | None, mock_half: Path | None) -> None:
    """Step 1: write your public mock for the other party."""
    if (dataset and out) or (mock_half and not dataset):
        raise bad_usage(
            "these options conflict", "--mock-half needs --dataset, and --out cannot go with it."
        )
    if dataset:
        path = call.party.write_dataset(dataset, mock_half)
        call.output.say(f"Wrote the PySyft dataset {path}, shared with nobody yet.")
        call.output.say(
            f"Give it as --{call.party.role.asset}, and `mock` publishes its mock half."
        )
        call.report(dataset=path)
        return
    path = call.party.mock(out)
    call.output.say(f"Wrote {path}. It holds no secret: send it to the {call.party.role.other}.")
    call.report(mock=path)


@_mock_option
@click.option("--show-log", is_flag=True, help="Print the end of your program's output.")
def rehearse(call: Call, mock: Path | None, show_log: bool) -> None:
    """Step 1: run your program here, confined, against a mock."""
    rehearsal = call.party.rehearse(mock)
    if show_log:
        for line in rehearsal.log.read_text("utf-8", "replace").splitlines()[-_LOG_LINES_SHOWN:]:
            call.output.say(line)
    rehearsal.require_success()
    call.output.result({**asdict(rehearsal), "simulated": True})


def seal(call: Call) -> None:
    """Optional: hash and seal your files before launch, so that `upload` only carries bytes."""
    commitments = call.party.seal()
    call.narrator.close()
    for bundle, commitment in commitments.items():
        call.output.say(f"Sealed the {bundle.words}, committed as {commitment[:16]}.")
    call.output.say("Leave your files as they are. `collect` removes the sealed copy.")
    call.report(commitments=commitments)


def attest(call: Call) -> None:
    """Step 2: make the enclave prove what it is."""
    call.party.attest()
    call.report_status(call.party.status())


def upload(call: Call) -> None:
    """Step 3 or 4: seal and send your secret and your program."""
    call.party.upload()
    call.report_status(call.party.status())


@_wait_option
@path_option("--ahead", "PATH", "Before launch: read the copy that the other party sent you.")
@click.option("--full", is_flag=True, help="Print all of the source, and not only what is new.")
@click.option("--since", metavar="DIGEST", help="Compare with this version. Default: the latest.")
@path_option("--export", "DIR", "Also copy the program into a new folder.")
def review(
    call: Call, wait: bool, ahead: Path | None, full: bool, since: str | None, export: Path | None
) -> None:
    """Step 5: see what an approval would cover, and read the other party's program."""
    if ahead:
        program: ShownProgram | None = call.party.review_ahead(ahead, since=since)
    else:
        program = call.party.review(wait=wait, since=since).program
    if program:
        _read(call, program, full)
    if export:
        if program is None:
            raise BadInput("not_shown", "the program is sealed", "Leave out --export.")
        call.narrator.facts["export"] = program.export(export)
        call.output.say(f"Exported it to {export}.")
    if ahead:
        call.output.say("To accept this version, run `approve --ahead`.")
        call.report()
    else:
        call.report_status(call.party.status())


def _read(call: Call, program: "ShownProgram", full: bool) -> None:
    from orchestrator.cli.program_text import show_text

    if not call.narrator.facts.get("program"):
        call.narrator.listed(program)
    call.narrator.facts["program"] |= show_text(call.output, program, full)


@click.option("--ahead", is_flag=True, help="Only record the program from `review --ahead`.")
def approve(call: Call, ahead: bool) -> None:
    """Step 5: sign the manifest that you reviewed."""
    if ahead:
        digest = call.party.approve_ahead()
        call.output.say(f"Recorded program {digest[:16]} as approved. `review` will know it.")
        call.report(program_digest=digest)
    else:
        call.report_status(call.party.approve())


@_wait_option
@_out_option
@path_option("--from", "FILE", "Open the sealed result that was kept for you.", name="file")
def collect(call: Call, wait: bool, file: Path | None, out: Path | None) -> None:
    """Steps 6 and 7: get your view and the receipt. Exits 1 unless the run completed."""
    _conclude(call, call.party.collect(wait=wait, file=file), out)


def status(call: Call) -> None:
    """Say whose turn it is and what comes next."""
    call.report_status(call.party.status())


def abort(call: Call) -> None:
    """End the evaluation. The enclave wipes and signs a receipt that says so."""
    call.report_status(call.party.abort())


@click.option("--yes", is_flag=True, help="Approve without asking.")
@click.option("--yes-if-known", is_flag=True, help="The same, for a program approved before.")
@click.option("--skip-rehearsal", is_flag=True, help="Do not rehearse first.")
@_mock_option
@_out_option
def run(
    call: Call,
    yes: bool,
    yes_if_known: bool,
    skip_rehearsal: bool,
    mock: Path | None,
    out: Path | None,
) -> None:
    """Do every step that is left, asking before it approves."""

    def ask(review: "Review") -> bool:
        program = review.uploaded_program
        if yes or (yes_if_known and program and program.approved_before):
            return True
        if program:
            _read(call, program, full=False)
        question = f"Approve manifest {review.manifest.digest[:16]}?"
        try:
            return click.confirm(question, err=True)
        except click.Abort as stopped:
            if isinstance(stopped.__context__, KeyboardInterrupt):
                raise
            click.echo(err=True)
            advice = "Answer at a terminal, pass --yes, or use `review` and `approve`."
            raise BadInput(
                "not_confirmed", "nobody answered the request to approve", advice
            ) from None

    if mock and skip_rehearsal:
        raise bad_usage("--mock is for a rehearsal", "Leave out --mock or --skip-rehearsal.")
    if out:
        call.party.require_room_in(out)
    can_rehearse = sys.platform == "linux"
    result = call.party.run(ask, mock=mock, rehearse=can_rehearse and not skip_rehearsal)
    _conclude(call, result, out)


def _plan_file(call: Call) -> Path | str:
    """The workspace remembers the plan, but not where its file is."""
    from orchestrator.plan.file import read_plan

    if call.plan_file:
        return call.plan_file
    with contextlib.suppress(BlindevalError):
        if Path(_USUAL_PLAN).is_file() and read_plan(_USUAL_PLAN).digest == call.party.plan.digest:
            return _USUAL_PLAN
    return "PLAN"


def _conclude(call: Call, result: "Result", out: Path | None) -> None:
    result = result.save_to(out) if out else result
    call.narrator.collected(result)
    words = ["verify", result.receipt, "--plan", _plan_file(call), "--view", result.view]
    words += ["--allow-simulated"] * result.simulated
    call.narrator.detail(f"To check it: {command(*words)}")
    warn_undelivered(result.undelivered)
    if result.outcome is not Outcome.COMPLETED:
        by_default = "You are told no more. That program's own party can `rehearse` it."
        advice = result.advice or _FAILURE_ADVICE.get(result.outcome, by_default)
        if result.case:
            advice += f" It opened a case: see `blindeval case show {result.case[:12]} --key KEY`."
        problem = f"the evaluation ended with {result.outcome}"
        call.output.fail(Refused(result.outcome, problem, advice), **call.fields)
    call.report()


VERBS: list[Step] = [
    *(check, mock, rehearse, seal, attest, upload, review, approve, collect, status, abort, run)
]
