"""`blindeval case`."""

import functools
import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import click

from orchestrator.cli.options import (
    Option,
    allow_simulated_option,
    key_option,
    passphrase_file_option,
    path_option,
    together,
    unlock,
)
from orchestrator.cli.verbs import Output, Verbs, bad_usage
from orchestrator.ledger.cases import arbiter, events, notices
from orchestrator.ledger.cases.arbiter import RunTranscript, open_transcript
from orchestrator.ledger.cases.descriptions import case_fields, case_lines
from orchestrator.ledger.cases.docket import cases_of
from orchestrator.ledger.cases.notices import Command, Notifier, Webhook
from orchestrator.ledger.cases.rules import Case
from orchestrator.ledger.cases.signer import Actions, Signer, Submission
from orchestrator.ledger.history import read_export
from orchestrator.ledger.store import Ledger
from orchestrator.party.alert import stop_run
from orchestrator.party.link import require_accepted
from orchestrator.party.results import TRANSCRIPT
from orchestrator.plan.file import read_plan, write_arbiter
from orchestrator.plan.template import typed_settings
from orchestrator.plan.wording import printable
from orchestrator.protocol.errors import BadInput, BlindevalError, Refused
from orchestrator.protocol.outcomes import CHOSEN_REASONS, Reason
from orchestrator.protocol.parties import Role
from orchestrator.protocol.receipt import Receipt
from orchestrator.protocol.slots import Kind
from orchestrator.receipt.verification import read_receipt, verify_opened
from orchestrator.storage.files import write_new_file
from orchestrator.storage.keys import arbiter_of, read_public_key

_WATCH_SECONDS = 5
_RETRY_SECONDS = 60
_CONTAINED = {
    True: "Both programs are stopped, and no score will leave the enclave.",
    False: "This enclave had not begun a run, and now never will.",
}

_BUNDLES = click.Choice([name for kind in Kind for name in (kind.asset, f"{kind}_program")])
_ROLES = click.Choice([role.value for role in Role])
_REASONS = click.Choice([reason.value for reason in CHOSEN_REASONS])

case = Verbs("case", "Raise an alert, and follow its case to a ruling.")

# What the verbs are given.


def _new_file(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    if path and path.exists():
        raise BadInput("file_exists", f"{path} already exists", "Choose another name.")
    return path


def _short_text(context: click.Context, option: click.Parameter, note: str) -> str:
    if len(note) > events.NOTE_CHARACTERS:
        raise click.BadParameter(f"a note has at most {events.NOTE_CHARACTERS:,} characters")
    return note.encode(errors="replace").decode()


def _new_file_option(flag: str, text: str, required: bool = False) -> Option:
    return path_option(flag, "FILE", text, required=required, callback=_new_file)


_export_option = path_option("--ledger", "EXPORT", "Read this export, not your ledger.", "export")
_case_options = together(click.argument("case_id", metavar="ID"), _export_option)
_event_options = together(
    click.option(
        "--note",
        default="",
        callback=_short_text,
        help="Every reader of the ledger sees it.",
        show_default=False,
    ),
    _new_file_option("--out", "Where to write what others must file. Default: a new name."),
)
_measure_options = together(
    click.option(
        "--quarantine", type=_BUNDLES, multiple=True, help="Refuse this upload, and its party."
    ),
    click.option("--suspend", type=_ROLES, multiple=True, help="Refuse this party's approvals."),
    click.option("--hold-scorer", is_flag=True, help="Hold every result of the same scorer."),
)
_evidence_options = together(
    _case_options,
    path_option("--receipt", "FILE", "The run's, with transcript.sealed beside it.", required=True),
    allow_simulated_option,
)


def cases_in(key: Path | None, export: Path | None) -> list[Case]:
    if export:
        return read_export(export).cases()
    if key is None:
        raise bad_usage("no ledger is named", "Pass your --key, or a --ledger export.")
    with Ledger(key) as ledger:
        return cases_of(ledger)


def find_case(prefix: str, key: Path | None, export: Path | None) -> Case:
    wanted = prefix.strip().lower()
    found = [case for case in cases_in(key, export) if wanted and case.id.startswith(wanted)]
    if len(found) != 1:
        problem = f"{len(found) or 'no'} cases have an id that starts with {prefix}"
        advice = "See `blindeval case list`. An arbiter passes the evaluator's export as --ledger."
        raise BadInput("unknown_case", problem, advice)
    return found[0]


# What they print.


def _fields_of(case: Case, key: Path | None) -> dict[str, Any]:
    """With a key, they include how the case's notices fared."""
    fields = case_fields(case, int(time.time()))
    if key:
        fields["notifications"] = Notifier(key).deliveries(case.id).model_dump(exclude={"version"})
    return fields


def _describe(output: Output, case: Case, key: Path | None) -> dict[str, Any]:
    """Print a case, and return its fields."""
    output.section(*case_lines(case, int(time.time())))
    if key:
        deliveries = Notifier(key).deliveries(case.id)
        output.say(f"  {deliveries.describe()}", fg="red" if deliveries.failures else None)
    return _fields_of(case, key)


def _unused_name(case: str, word: str) -> Path:
    numbers = ("" if number == 1 else f"-{number}" for number in itertools.count(1))
    names = (Path(f"case-{case[:8]}-{word}{number}.json") for number in numbers)
    return next(name for name in names if not name.exists())


def warn_undelivered(cases: Sequence[str]) -> None:
    if cases:
        warning = f"Warning: {len(cases):,} notice(s) of a case could not be delivered."
        click.echo(f"{warning} `blindeval case remind` tries again.", err=True)


@dataclass
class _Clerk:
    """Takes the options that the signing verbs share, and does the steps that they share."""

    output: Output
    signer: Signer
    case_id: str = ""
    export: Path | None = None
    receipt: Path | None = None
    allow_simulated: bool = False
    note: str = ""
    out: Path | None = None

    @functools.cached_property
    def case(self) -> Case:
        return find_case(self.case_id, self.signer.key_path, self.export)

    def verified(self, path: Path, plan_digest: str) -> Receipt:
        receipt = read_receipt(path)
        if receipt.plan.digest != plan_digest:
            raise BadInput("wrong_plan", f"{path} is about another run", "Pass this run's receipt.")
        return verify_opened(receipt, [receipt.plan], [], self.allow_simulated).receipt

    def report(self, done: Submission, word: str) -> dict[str, Any]:
        """Write what others must file, send the notices that are due, and say what comes next."""
        path = (self.out or _unused_name(done.case, word)) if done.to_send else None
        if path:
            events.write_events(path, done.to_send)
        fields = self.report_filed(done.filed) if done.filed else {"case": None}
        if done.awaits_other_party:
            self.output.say(f"Wrote {path}. It takes effect once the other party signs it too,")
            self.output.say("with the same `blindeval case resolve`, adding --with and that file.")
        elif path:
            self.output.say(f"Wrote {path}, about case {done.case}.")
            whom = "the other party" if done.filed else "the parties"
            self.output.say(f"Send it to {whom}, to record with `blindeval case file`.")
        return {"id": done.case, **fields, "events": path}

    def report_filed(self, case: Case) -> dict[str, Any]:
        key = self.signer.key_path
        sweep = Notifier(key).sweep(cases_in(key, None))
        fields = {"case": _describe(self.output, case, key), "undelivered": sweep.undelivered}
        warn_undelivered(sweep.undelivered)
        return fields


def _signers_verb(function: Callable[..., None]) -> Callable[..., None]:
    """A verb that is given a `_Clerk` after its `Output`, and then its own options alone."""

    @key_option()
    @passphrase_file_option
    @functools.wraps(function)
    def run(output: Output, key: Path, passphrase_file: Path | None, **options: Any) -> None:
        shared = {name: options.pop(name) for name in _Clerk.__annotations__ if name in options}
        signer = Signer(key, lambda: unlock(key, passphrase_file))
        function(output, _Clerk(output, signer, **shared), **options)

    return run


# The verbs of any party, or of the arbiter.


@case.command("raise")
@path_option("--plan", "FILE", "The run's plan.", "plan_file", required=True)
@click.option("--reason", type=_REASONS, required=True, help="Why.")
@click.option("--enclave", metavar="HOST:PORT", help="Stop the run in this enclave.")
@path_option("--receipt", "FILE", "Or name the receipt that you dispute.")
@allow_simulated_option
@_measure_options
@_event_options
@_signers_verb
def raise_alert(
    output: Output, clerk: _Clerk, plan_file: Path, reason: str, enclave: str | None, **given: Any
) -> None:
    """Stop a run and withhold its scores, or dispute a result. Either opens a case."""
    if bool(enclave) == bool(clerk.receipt):
        advice = "Pass --enclave to stop a run, or --receipt to dispute one that has ended."
        raise bad_usage("say what the alert is about", advice)
    plan, why = read_plan(plan_file), Reason(reason)
    require_accepted(plan, clerk.allow_simulated)
    output.label_simulated(plan.attestation.simulated)
    disputed = clerk.verified(clerk.receipt, plan.digest) if clerk.receipt else None
    contained, failure = None, None
    if enclave:
        # The run is stopped first, so that no trouble with a ledger can delay that.
        try:
            stopped = stop_run(plan, clerk.signer.key, enclave, why, clerk.allow_simulated)
            contained = stopped.alert.clock, stopped.milliseconds
            begun = len(stopped.answer.approvals) == len(plan.parties)
            output.say(f"Contained in {stopped.milliseconds:,} ms. {_CONTAINED[begun]}")
        except Refused as refusal:
            failure = _not_stopped(refusal)
    fields: dict[str, Any] = {
        "simulated": plan.attestation.simulated,
        "stopped": contained is not None,
        "containment_ms": contained and contained[1],
    }
    try:
        done = clerk.signer.open(plan, why, Actions(**given, note=clerk.note), disputed, contained)
    except BlindevalError as error:
        if not (contained and error.reason == "unknown_attempt"):
            output.fail(failure or error, **fields)
        output.say("You had not approved this run, so there is no attempt to open a case about.")
    else:
        fields |= clerk.report(done, "raised")
    if failure:
        output.fail(failure, **fields)
    output.result(fields)


def _not_stopped(refusal: Refused) -> Refused:
    if refusal.reason == "out_of_order":
        problem = "the receipt was already signed, so no score is withheld"
        return Refused("too_late", problem, "The case can only dispute the result.")
    return Refused(refusal.reason, f"the run was NOT stopped: {refusal.message}", refusal.advice)


@case.command("list")
@key_option(required=False)
@_export_option
def list_cases(output: Output, key: Path | None, export: Path | None) -> None:
    """List the cases in your ledger, or in an export."""
    listed = []
    for each in cases_in(key, export):
        listed.append(fields := _fields_of(each, key))
        failed = fields.get("notifications", {}).get("failures")
        output.say(
            f"{each.id[:12]}  {fields['state']:<9}  {fields['benchmark']} attempt "
            f"{fields['attempt']}: {fields['reason']}, from the {each.title(fields['source'])}"
            f"{' (SIMULATED)' * fields['simulated']}{'  NOT DELIVERED' * bool(failed)}"
        )
    if not listed:
        output.say("No cases.")
    output.result({"cases": listed})


@case.command()
@_case_options
@key_option(required=False)
def show(output: Output, case_id: str, key: Path | None, export: Path | None) -> None:
    """Show one case: who said what, when, and about which artefacts. ID may be cut short."""
    found = find_case(case_id, key, export)
    fields = _describe(output, found, key)
    uploads = {bundle.words: each for bundle, each in found.attempt.terms.commitments.items()}
    evidence = {"receipt": found.receipt, "transcript": found.evidence}
    for name, value in {"plan": found.opened.plan_digest, **uploads, **evidence}.items():
        if value:
            output.say(f"  {name.capitalize()}: {value}")
    output.result({"case": fields})


@case.command()
@_case_options
@_measure_options
@_event_options
@_signers_verb
def act(output: Output, clerk: _Clerk, **given: Any) -> None:
    """Quarantine an artefact, suspend a party, hold the scorer or add a note."""
    if not (added := Actions(**given, note=clerk.note).events(clerk.case.id)):
        advice = "Pass --quarantine, --suspend, --hold-scorer or --note."
        raise bad_usage("there is nothing to add", advice)
    output.result(clerk.report(clerk.signer.add(clerk.case, added), "acted"))


@case.command()
@_case_options
@click.option("--uphold", is_flag=True, help="The alert was right. The result is struck.")
@click.option("--revoke", is_flag=True, help="The alert was wrong. Its measures end.")
@click.option("--lift", is_flag=True, help="With --uphold: end the measures all the same.")
@path_option("--with", "FILE", "The other party's signature.", "other")
@_event_options
@_signers_verb
def resolve(
    output: Output, clerk: _Clerk, uphold: bool, revoke: bool, lift: bool, other: Path | None
) -> None:
    """Sign a ruling. It takes the arbiter, or both parties."""
    if uphold == revoke or (lift and revoke):
        raise bad_usage("say what the ruling is", "Pass --uphold, --uphold --lift or --revoke.")
    if other and clerk.note:
        advice = "Add yours with `blindeval case act --note`."
        raise bad_usage("a joint ruling carries its first signer's note", advice)
    theirs = events.read_events(other)[-1] if other else None
    done = clerk.signer.resolve(
        clerk.case, "upheld" if uphold else "revoked", lift, clerk.note, theirs
    )
    if uphold and clerk.case.held_scorers and not theirs:
        output.say("This upholds the hold on the scorer too. It strikes each earlier result of")
        output.say("that scorer whose plan entitles the signers to rule.")
    output.result(clerk.report(done, "ruling"))


@case.command("file")
@click.argument("files", type=Path, nargs=-1, required=True, metavar="FILE...")
@_signers_verb
def file_events(output: Output, clerk: _Clerk, files: tuple[Path, ...]) -> None:
    """Record in your ledger what the arbiter or the other party signed: all of it, or none."""
    filed = clerk.signer.file([event for path in files for event in events.read_events(path)])
    output.result({"id": filed.id, **clerk.report_filed(filed)})


@case.command()
@key_option()
@click.argument("command", nargs=-1, metavar="[-- PROGRAM [ARGUMENT]...]")
@path_option("--webhook-file", "FILE", "Or POST to the address in FILE.")
@click.option("--off", is_flag=True, help="Or tell nobody.")
@click.option(
    "--remind-seconds",
    type=click.IntRange(1, 365 * 86_400),
    default=3600,
    help="Tell again when an open case has been quiet for this long.",
)
def notify(
    output: Output,
    key: Path,
    command: tuple[str, ...],
    webhook_file: Path | None,
    off: bool,
    remind_seconds: int,
) -> None:
    """Choose how you hear of cases, and send a test. PROGRAM reads each notice on stdin."""
    if sum(map(bool, (command, webhook_file, off))) != 1:
        advice = "Pass one of --webhook-file, --off, or a program after --."
        raise bad_usage("say how to tell you", advice)
    if off:
        Notifier(key).configure(None)
        output.say("Nobody will be told of this key's cases.")
        output.result({"channel": None})
        return
    channel = Webhook.from_file(webhook_file) if webhook_file else Command.of(command)
    notices.require_reachable(channel)
    Notifier(key).configure(notices.Settings(channel=channel, remind_seconds=remind_seconds))
    output.say(f"A test reached {channel.describe()}. Each new case will go there at once.")
    output.say("For retries and reminders, run `blindeval case remind` from cron or with --watch.")
    output.result({"channel": channel.kind, "remind_seconds": remind_seconds})


@case.command()
@key_option()
@_export_option
@click.option("--watch", is_flag=True, help="Keep doing so until interrupted.")
def remind(output: Output, key: Path, export: Path | None, watch: bool) -> None:
    """Send every notice that is due: new cases, failed deliveries and reminders."""
    sweep = _send_due(output, key, export)
    while watch:
        warn_undelivered(sweep.undelivered)
        time.sleep(_RETRY_SECONDS if sweep.undelivered else _WATCH_SECONDS)
        try:
            sweep = _send_due(output, key, export)
        except (BlindevalError, OSError) as error:
            # Nobody is looking, so an export that is being replaced must not end all reminders.
            cause = error.message if isinstance(error, BlindevalError) else error.strerror
            click.echo(printable(f"Warning: {cause}. Trying again."), err=True)
    fields = {"delivered": sweep.delivered, "undelivered": sweep.undelivered}
    if sweep.undelivered:
        problem = f"{len(sweep.undelivered):,} notice(s) could not be delivered: {sweep.error}"
        advice = "They stay due. Repeat `blindeval case remind`."
        output.fail(Refused("not_delivered", problem, advice), **fields)
    output.result(fields)


def _send_due(output: Output, key: Path, export: Path | None) -> notices.Sweep:
    notifier = Notifier(key)
    if notifier.settings is None:
        problem = "this key has nobody to tell"
        raise BadInput("nobody_to_notify", problem, "Run `blindeval case notify` first.")
    sweep = notifier.sweep(cases_in(key, export))
    for each in sweep.delivered:
        output.say(f"Sent a notice of case {each}.")
    return sweep


# The verbs of the arbiter alone.


@case.command("arbiter")
@_new_file_option("--out", "Default: beside the key, ending in .arbiter.")
@_signers_verb
def arbiter_keys(output: Output, clerk: _Clerk) -> None:
    """Write the public file with which a plan names you as its arbiter."""
    key = clerk.signer.key_path
    public, out = key.with_suffix(".pub"), clerk.out or key.with_suffix(".arbiter")
    name = (read_public_key(public)[1] if public.is_file() else key.stem).strip()
    if not (name.isprintable() and 0 < len(name) <= 100):
        advice = f"Correct it in {public}."
        raise BadInput("bad_name", "a name is 1 to 100 printable characters", advice)
    named = arbiter_of(name, clerk.signer.key)
    write_arbiter(out, named)
    output.say(f"Wrote {out}. Send it to both parties, for `blindeval plan init --arbiter`.")
    output.result({"arbiter": out, "name": name, "key": named.public_key})


def _evidence(output: Output, clerk: _Clerk) -> tuple[Receipt, RunTranscript, dict[str, Any]]:
    """Also prints how the run ended, and returns that as fields."""
    assert clerk.receipt
    verified = clerk.verified(clerk.receipt, clerk.case.opened.plan_digest)
    opened = open_transcript(clerk.receipt.with_name(TRANSCRIPT), verified, clerk.signer.key)
    summary = opened.summary
    output.label_simulated(verified.simulated)
    cause = f": {summary.cause}" if summary.cause else ""
    output.say(f"The run itself ended {summary.outcome}{cause}")
    if not summary.complete:
        output.say("The transcript reached the plan's cap, so its end is missing.", fg="yellow")
    fields = {"simulated": verified.simulated, **summary.model_dump(exclude={"version", "symbols"})}
    return verified, opened, fields


@case.command()
@_evidence_options
@_new_file_option("--out", "It will hold the prompts. Only you can read it.", required=True)
@_signers_verb
def transcript(output: Output, clerk: _Clerk) -> None:
    """Open the sealed transcript, and write each request and its reply as JSON Lines."""
    assert clerk.out
    _, opened, fields = _evidence(output, clerk)
    lines = list(arbiter.readable_lines(opened))
    write_new_file(clerk.out, b"".join(lines), private=True)
    output.say(f"Wrote {len(lines):,} requests to {clerk.out}. Show it to neither party.")
    output.result({**fields, "requests": len(lines), "transcript": clerk.out})


@case.command()
@_evidence_options
@path_option("--prompts", "PATH", "With their answers.", required=True)
@click.option("--code", metavar="FILE|stock:NAME", help="The scorer. Default: the plan's.")
@click.option("--setting", "settings", multiple=True, metavar="NAME=VALUE", help="For the scorer.")
@_new_file_option("--findings", "Your private record of the scores. Default: a new name.")
@_event_options
@_signers_verb
def rescore(
    output: Output, clerk: _Clerk, findings: Path | None, settings: tuple[str, ...], **scorer: Any
) -> None:
    """Score the transcript's replies again, and sign whether the run's scores agree."""
    receipt, opened, fields = _evidence(output, clerk)
    found = arbiter.rescore(receipt.plan, opened, settings=typed_settings(settings), **scorer)
    fields |= asdict(found)
    findings = findings or _unused_name(clerk.case.id, "findings")
    digest = arbiter.write_findings(findings, clerk.case.id, fields)
    for name, value in found.found.items():
        claimed = f", where the run gave {found.claimed[name]}" if found.claimed else ""
        output.say(f"  {name}: {'no value' if value is None else value}{claimed}")
    if found.missing:
        lacking = f"The transcript has no reply to {found.missing:,} of {found.asked:,} requests"
        output.say(f"{lacking}. They count as errors, so nothing is compared.", fg="yellow")
    output.say(f"Wrote {findings}, which holds these scores. Keep it to yourself.")
    event = events.Rescored(
        case=clerk.case.id,
        clock=int(time.time()),
        scorer=found.scorer,
        evidence=str(receipt.transcript),
        findings=digest,
        agrees=found.agrees,
        note=clerk.note,
    )
    sent = clerk.report(clerk.signer.add(clerk.case, [event]), "rescored")
    output.result({**fields, "findings": findings, **sent})
