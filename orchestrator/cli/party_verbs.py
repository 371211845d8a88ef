"""What each verb of `blindeval-owner` and `blindeval-evaluator` takes, calls and prints."""

import contextlib
import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from orchestrator.cli.case import warn_undelivered
from orchestrator.cli.narrator import Narrator
from orchestrator.cli.options import (
    allow_simulated_option,
    ask_passphrase,
    passphrase_file_option,
    path_option,
)
from orchestrator.cli.output import Output, bad_usage, command, verb
from orchestrator.party.client import Client
from orchestrator.party.results import Result
from orchestrator.plan.file import read_plan
from orchestrator.protocol.errors import BadInput, BlindevalError, Refused
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.slots import Bundle
from orchestrator.review.program import Review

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

_out_option = path_option("--out", "DIR", "Also copy the receipt and your view into DIR.")
_mock_option = path_option("--mock", "PATH", "The other party's mock or half. Default: built in.")
_wait_option = click.option("--wait", is_flag=True, help="Wait for the other party if need be.")


@click.argument("path", type=Path, required=False)
@click.option("--show-text", is_flag=True, help="Print how one item of each kind will be asked.")
def check(client: Client, narrator: Narrator, show_text: bool) -> None:
    facts = client.check(show_text=show_text)
    for name, value in facts.items():
        # The narrator has said the first two.
        if name not in ("shown_to_other_party", "attempt", "examples"):
            narrator.say(f"{name}: {value if isinstance(value, str) else json.dumps(value)}")
    for kind, text in facts.get("examples", {}).items():
        narrator.say(f"One {kind} item, as it will be asked:", bold=True)
        for line in text.splitlines():
            narrator.say(f"  {line}")
    narrator.output.result(facts)


@path_option("--out", "PATH", "Where to write it. Default: in the workspace.")
@path_option("--dataset", "syft://EMAIL/NAME", "Instead, pair it and your secret as a dataset.")
@path_option("--mock-half", "PATH", "With --dataset: your own mock files for it.")
def mock(
    client: Client,
    narrator: Narrator,
    out: Path | None,
    dataset: Path | None,
    mock_half: Path | None,
) -> None:
    if (dataset and out) or (mock_half and not dataset):
        raise bad_usage(
            "these options conflict", "--mock-half needs --dataset, and --out cannot go with it."
        )
    if dataset:
        path = client.write_dataset(dataset, mock_half)
        narrator.say(f"Wrote the PySyft dataset {path}, shared with nobody yet.")
        narrator.say(f"Give it as --{client.kind.asset}, and `mock` publishes its mock half.")
        narrator.report(dataset=path)
        return
    path = client.mock(out)
    narrator.say(f"Wrote {path}. It holds no secret: send it to the {narrator.other}.")
    narrator.report(mock=path)


@_mock_option
@click.option("--show-log", is_flag=True, help="Print the end of your program's output.")
def rehearse(client: Client, narrator: Narrator, mock: Path | None, show_log: bool) -> None:
    rehearsal = client.rehearse(mock)
    if show_log:
        for line in rehearsal.log.read_text("utf-8", "replace").splitlines()[-_LOG_LINES_SHOWN:]:
            narrator.say(line)
    rehearsal.require_success()
    narrator.output.result({**asdict(rehearsal), "simulated": True})


def seal(client: Client, narrator: Narrator) -> None:
    commitments = client.seal()
    for bundle, commitment in commitments.items():
        narrator.say(f"Sealed the {Bundle(bundle).words}, committed as {commitment[:16]}.")
    narrator.say("Leave your files as they are. `collect` removes the sealed copy.")
    narrator.report(commitments=commitments)


def attest(client: Client, narrator: Narrator) -> None:
    client.attest()
    narrator.report_status(client.status())


def upload(client: Client, narrator: Narrator) -> None:
    client.upload()
    narrator.report_status(client.status())


@_wait_option
@path_option("--ahead", "PATH", "Before launch: read the copy that the other party sent you.")
@click.option("--full", is_flag=True, help="Print all of the source, and not only what is new.")
@click.option("--since", metavar="DIGEST", help="Compare with this version. Default: the latest.")
@path_option("--export", "DIR", "Also copy the program into a new folder.")
def review(
    client: Client,
    narrator: Narrator,
    wait: bool,
    ahead: Path | None,
    full: bool,
    since: str | None,
    export: Path | None,
) -> None:
    program = (
        client.review_ahead(ahead, since=since)
        if ahead
        else client.review(wait=wait, since=since).program
    )
    if program:
        narrator.read(program, full)
    if export:
        if program is None:
            raise BadInput("not_shown", "the program is sealed", "Leave out --export.")
        narrator.facts["export"] = program.export(export)
        narrator.say(f"Exported it to {export}.")
    if ahead:
        narrator.say("To accept this version, run `approve --ahead`.")
        narrator.report()
    else:
        narrator.report_status(client.status())


@click.option("--ahead", is_flag=True, help="Only record the program from `review --ahead`.")
def approve(client: Client, narrator: Narrator, ahead: bool) -> None:
    if ahead:
        digest = client.approve_ahead()
        narrator.say(f"Recorded program {digest[:16]} as approved. `review` will know it.")
        narrator.report(program_digest=digest)
    else:
        narrator.report_status(client.approve())


@_wait_option
@_out_option
@path_option("--from", "FILE", "Open the sealed result that was kept for you.", name="file")
def collect(
    client: Client, narrator: Narrator, wait: bool, file: Path | None, out: Path | None
) -> None:
    _conclude(client, narrator, client.collect(wait=wait, file=file), out)


def status(client: Client, narrator: Narrator) -> None:
    narrator.report_status(client.status())


def abort(client: Client, narrator: Narrator) -> None:
    narrator.report_status(client.abort())


@click.option("--yes", is_flag=True, help="Approve without asking.")
@click.option("--yes-if-known", is_flag=True, help="The same, for a program approved before.")
@click.option("--skip-rehearsal", is_flag=True, help="Do not rehearse first.")
@_mock_option
@_out_option
def run(
    client: Client,
    narrator: Narrator,
    yes: bool,
    yes_if_known: bool,
    skip_rehearsal: bool,
    mock: Path | None,
    out: Path | None,
) -> None:
    def ask(review: Review) -> bool:
        program = review.uploaded_program
        if yes or (yes_if_known and program and program.approved_before):
            return True
        if program:
            narrator.read(program, full=False)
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
        client.require_room_in(out)
    can_rehearse = sys.platform == "linux"
    result = client.run(ask, mock=mock, rehearse=can_rehearse and not skip_rehearsal)
    _conclude(client, narrator, result, out)


def _plan_file(client: Client) -> Path | str:
    """The workspace remembers the plan, but not where its file is."""
    if given := click.get_current_context().params["plan"]:
        return Path(given)
    with contextlib.suppress(BlindevalError):
        if Path(_USUAL_PLAN).is_file() and read_plan(_USUAL_PLAN).digest == client.plan.digest:
            return _USUAL_PLAN
    return "PLAN"


def _conclude(client: Client, narrator: Narrator, result: Result, out: Path | None) -> None:
    result = result.save_to(out) if out else result
    narrator.collected(result)
    words = ["verify", result.receipt, "--plan", _plan_file(client), "--view", result.view]
    words += ["--allow-simulated"] * result.simulated
    narrator.detail(f"To check it: {command(*words)}")
    warn_undelivered(result.undelivered)
    if result.outcome is not Outcome.COMPLETED:
        by_default = "You are told no more. That program's own party can `rehearse` it."
        advice = result.advice or _FAILURE_ADVICE.get(result.outcome, by_default)
        if result.case:
            advice += f" It opened a case: see `blindeval case show {result.case[:12]} --key KEY`."
        problem = f"the evaluation ended with {result.outcome}"
        narrator.output.fail(Refused(result.outcome, problem, advice), **narrator.fields)
    narrator.report()


def verb_of(client_class: type[Client], step: Callable[..., None], summary: str) -> click.Command:
    """One of the functions above, as a command that first makes its client and narrator."""
    kind = client_class.kind
    asset, entry_file = kind.asset, kind.entry_file
    inputs = ["workspace", "plan", "key", asset, "code", "salt", "enclave", "allow_simulated"]

    @click.command(step.__name__, help=summary)
    @path_option("--workspace", "DIR", f"Your private state. Default: {kind.role}.workspace.")
    @path_option("--plan", "FILE", "The agreed plan.")
    @path_option("--key", "FILE", "Your private key.")
    @path_option(f"--{asset}", "PATH", f"Your {asset}: a path or syft://EMAIL/NAME.")
    @path_option("--code", "PATH", f"Your program: a file, or a folder with {entry_file}.")
    @path_option("--salt", "FILE", f"Reuse a salt to give your {asset} one identity.")
    @click.option("--enclave", metavar="HOST:PORT", help="The enclave's address.")
    @allow_simulated_option
    @passphrase_file_option
    @verb
    def perform(output: Output, passphrase_file: Path | None, **options: Any) -> None:
        given = {each: options.pop(each) for each in inputs}
        if path := options.pop("path", None):
            if given[asset]:
                raise bad_usage(f"your {asset} are named twice", f"Leave out --{asset} or PATH.")
            given |= {asset: path, "remember": given["plan"] is not None}
        with contextlib.closing(Narrator(output)) as narrator:
            given |= {"passphrase": passphrase_file or ask_passphrase, "observer": narrator}
            narrator.client = client = client_class(**given)
            # The first two involve no enclave, and `run` says it once it knows that it can begin.
            if step not in (check, mock, run):
                output.label_simulated(client.plan.attestation.simulated)
            step(client, narrator, **options)

    perform.params[:0] = reversed(getattr(step, "__click_params__", []))
    return perform
