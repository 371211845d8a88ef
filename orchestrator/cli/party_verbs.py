"""What each verb of `blindeval-owner` and `blindeval-evaluator` takes, calls and prints."""

import contextlib
import json
import sys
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
from orchestrator.cli.verbs import Output, Verb, bad_usage, command
from orchestrator.party.client import Client
from orchestrator.party.link import Status
from orchestrator.party.results import Result
from orchestrator.plan.file import read_plan
from orchestrator.protocol.errors import BadInput, BlindevalError, Refused
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.slots import Bundle
from orchestrator.review.program import Review, ReviewedProgram

_LOG_LINES_SHOWN = 200
_USUAL_PLAN = Path("plan.toml")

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


class PartyVerbs(Narrator):
    """Each verb takes one step of the client, and then says what has not been said on the way."""

    @click.argument("path", type=Path, required=False)
    @click.option("--show-text", is_flag=True, help="Show how one item of each kind will be asked.")
    def check(self, show_text: bool) -> None:
        facts = self.client.check(show_text=show_text)
        for name, value in facts.items():
            # `checked` and `tallied` have said the first two.
            if name not in ("shown_to_other_party", "attempt", "examples"):
                self.say(f"{name}: {value if isinstance(value, str) else json.dumps(value)}")
        for kind, text in facts.get("examples", {}).items():
            self.output.section(f"One {kind} item, as it will be asked:", *text.splitlines())
        self.output.result(facts)

    @path_option("--out", "PATH", "Where to write it. Default: in the workspace.")
    @path_option("--dataset", "syft://EMAIL/NAME", "Instead, pair it and your secret as a dataset.")
    @path_option("--mock-half", "PATH", "With --dataset: your own mock files for it.")
    def mock(self, out: Path | None, dataset: Path | None, mock_half: Path | None) -> None:
        if (dataset and out) or (mock_half and not dataset):
            advice = "--mock-half needs --dataset, and --out cannot go with it."
            raise bad_usage("these options conflict", advice)
        if dataset:
            path = self.client.write_dataset(dataset, mock_half)
            self.say(f"Wrote the PySyft dataset {path}, shared with nobody yet.")
            self.say(f"Give it as --{self.client.kind.asset}, and `mock` publishes its mock half.")
            self._report(dataset=path)
            return
        path = self.client.mock(out)
        self.say(f"Wrote {path}. It holds no secret: send it to the {self.other}.")
        self._report(mock=path)

    @_mock_option
    @click.option("--show-log", is_flag=True, help="Print the end of your program's output.")
    def rehearse(self, mock: Path | None, show_log: bool) -> None:
        rehearsal = self.client.rehearse(mock)
        if show_log:
            lines = rehearsal.log.read_text("utf-8", "replace").splitlines()
            for line in lines[-_LOG_LINES_SHOWN:]:
                self.say(line)
        rehearsal.require_success()
        self.output.result({**asdict(rehearsal), "simulated": True})

    def seal(self) -> None:
        commitments = self.client.seal()
        for bundle, commitment in commitments.items():
            self.say(f"Sealed the {Bundle(bundle).words}, committed as {commitment[:16]}.")
        self.say("Leave your files as they are. `collect` removes the sealed copy.")
        self._report(commitments=commitments)

    def attest(self) -> None:
        self.client.attest()
        self.status()

    def upload(self) -> None:
        self.client.upload()
        self.status()

    @_wait_option
    @path_option("--ahead", "PATH", "Before launch: read the copy that the other party sent you.")
    @click.option("--full", is_flag=True, help="Print all of the source, and not only what is new.")
    @click.option("--since", metavar="DIGEST", help="Version to compare with. Default: the latest.")
    @path_option("--export", "DIR", "Also copy the program into a new folder.")
    def review(
        self, wait: bool, ahead: Path | None, full: bool, since: str | None, export: Path | None
    ) -> None:
        program: ReviewedProgram | None
        if ahead:
            program = self.client.review_ahead(ahead, since=since)
        else:
            program = self.client.review(wait=wait, since=since).program
        if program:
            self.read(program, full)
        if export:
            if program is None:
                raise BadInput("not_shown", "the program is sealed", "Leave out --export.")
            self.facts["export"] = program.export(export)
            self.say(f"Exported it to {export}.")
        if ahead:
            self.say("To accept this version, run `approve --ahead`.")
            self._report()
        else:
            self.status()

    @click.option("--ahead", is_flag=True, help="Only record the program from `review --ahead`.")
    def approve(self, ahead: bool) -> None:
        if ahead:
            digest = self.client.approve_ahead()
            self.say(f"Recorded program {digest[:16]} as approved. `review` will know it.")
            self._report(program_digest=digest)
        else:
            self._report_status(self.client.approve())

    @_wait_option
    @_out_option
    @path_option("--from", "FILE", "Open the sealed result that was kept for you.", name="file")
    def collect(self, wait: bool, file: Path | None, out: Path | None) -> None:
        self._conclude(self.client.collect(wait=wait, file=file), out)

    def status(self) -> None:
        self._report_status(self.client.status())

    def abort(self) -> None:
        self._report_status(self.client.abort())

    @click.option("--yes", is_flag=True, help="Approve without asking.")
    @click.option("--yes-if-known", is_flag=True, help="The same, for a program approved before.")
    @click.option("--skip-rehearsal", is_flag=True, help="Do not rehearse first.")
    @_mock_option
    @_out_option
    def run(
        self,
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
                self.read(program, full=False)
            return _confirm(f"Approve manifest {review.manifest.digest[:16]}?")

        if mock and skip_rehearsal:
            raise bad_usage("--mock is for a rehearsal", "Leave out --mock or --skip-rehearsal.")
        if out:
            self.client.require_room_in(out)
        can_rehearse = sys.platform == "linux"
        result = self.client.run(ask, mock=mock, rehearse=can_rehearse and not skip_rehearsal)
        self._conclude(result, out)

    def _plan_file(self) -> Path | str:
        """The workspace remembers the plan, but not where its file is."""
        if given := click.get_current_context().params["plan"]:
            return Path(given)
        with contextlib.suppress(BlindevalError):
            if _USUAL_PLAN.is_file() and read_plan(_USUAL_PLAN).digest == self.client.plan.digest:
                return _USUAL_PLAN
        return "PLAN"

    def _conclude(self, result: Result, out: Path | None) -> None:
        result = result.save_to(out) if out else result
        self.collected(result)
        words = ["verify", result.receipt, "--plan", self._plan_file(), "--view", result.view]
        words += ["--allow-simulated"] * result.simulated
        self.detail(f"To check it: {command(*words)}")
        warn_undelivered(result.undelivered)
        if result.outcome is not Outcome.COMPLETED:
            by_default = "You are told no more. That program's own party can `rehearse` it."
            advice = result.advice or _FAILURE_ADVICE.get(result.outcome, by_default)
            if case := result.case:
                advice += f" It opened a case: see `blindeval case show {case[:12]} --key KEY`."
            problem = f"the evaluation ended with {result.outcome}"
            self.output.fail(Refused(result.outcome, problem, advice), **self._fields)
        self._report()

    @property
    def _fields(self) -> dict[str, Any]:
        plan = self.client.plan
        return {"simulated": plan.attestation.simulated, "plan_digest": plan.digest, **self.facts}

    def _report(self, **fields: Any) -> None:
        self.output.result(self._fields | fields)

    def _report_status(self, status: Status) -> None:
        self.say(status.describe())
        if status.progress:
            self.say("Progress: {} of {} steps.".format(*status.progress))
        self._report(**asdict(status))


def _confirm(question: str) -> bool:
    try:
        return click.confirm(question, err=True)
    except click.Abort as stopped:
        if isinstance(stopped.__context__, KeyboardInterrupt):
            raise
        click.echo(err=True)
        advice = "Answer at a terminal, pass --yes, or use `review` and `approve`."
        raise BadInput("not_confirmed", "nobody answered the request to approve", advice) from None


def verb_of(client_class: type[Client], name: str, summary: str) -> click.Command:
    """One of the verbs, as a command that first makes its client."""
    kind, step = client_class.kind, getattr(PartyVerbs, name)
    asset, entry_file = kind.asset, kind.entry_file
    inputs = ["workspace", "plan", "key", asset, "code", "salt", "enclave", "allow_simulated"]

    @click.command(name, cls=Verb, help=summary)
    @path_option("--workspace", "DIR", f"Your private state. Default: {kind.role}.workspace.")
    @path_option("--plan", "FILE", "The agreed plan.")
    @path_option("--key", "FILE", "Your private key.")
    @path_option(f"--{asset}", "PATH", f"Your {asset}: a path or syft://EMAIL/NAME.")
    @path_option("--code", "PATH", f"Your program: a file, or a folder with {entry_file}.")
    @path_option("--salt", "FILE", f"Reuse a salt to give your {asset} one identity.")
    @click.option("--enclave", metavar="HOST:PORT", help="The enclave's address.")
    @allow_simulated_option
    @passphrase_file_option
    def perform(output: Output, passphrase_file: Path | None, **options: Any) -> None:
        given = {each: options.pop(each) for each in inputs}
        if path := options.pop("path", None):
            if given[asset]:
                raise bad_usage(f"your {asset} are named twice", f"Leave out --{asset} or PATH.")
            given |= {asset: path, "remember": given["plan"] is not None}
        with contextlib.closing(PartyVerbs(output)) as verbs:
            given |= {"passphrase": passphrase_file or ask_passphrase, "observer": verbs}
            verbs.client = client_class(**given)
            # The first two involve no enclave, and `run` says it once it knows that it can begin.
            if name not in ("check", "mock", "run"):
                output.label_simulated(verbs.client.plan.attestation.simulated)
            step(verbs, **options)

    perform.params[:0] = reversed(getattr(step, "__click_params__", []))
    return perform
