"""`blindeval case`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli import case_arbiter, case_input, case_notices, case_report
from orchestrator.cli.group import Verbs
from orchestrator.cli.options import (
    allow_simulated_option,
    key_option,
    passphrase_file_option,
    path_option,
    together,
)
from orchestrator.cli.output import Output, bad_usage, verb
from orchestrator.protocol.errors import BlindevalError, Refused
from orchestrator.protocol.outcomes import CHOSEN_REASONS, Reason
from orchestrator.protocol.parties import Role
from orchestrator.protocol.slots import Bundle

if TYPE_CHECKING:
    from orchestrator.ledger.cases.opening import Measures

_CONTAINED = {
    True: "Both programs are stopped, and no score will leave the enclave.",
    False: "This enclave had not begun a run, and now never will.",
}

_BUNDLES, _ROLES = (click.Choice([each.value for each in kind]) for kind in (Bundle, Role))

_measure_options = together(
    click.option(
        "--quarantine", type=_BUNDLES, multiple=True, help="Refuse this upload, and its party."
    ),
    click.option("--suspend", type=_ROLES, multiple=True, help="Refuse this party's approvals."),
    click.option("--hold-scorer", is_flag=True, help="Hold every result of the same scorer."),
)


def _measures(quarantine: list[str], suspend: list[str], hold_scorer: bool) -> "Measures":
    from orchestrator.ledger.cases.opening import Measures

    return Measures([*map(Bundle, quarantine)], [*map(Role, suspend)], hold_scorer)


@click.command("raise")
@key_option()
@path_option("--plan", "FILE", "The run's plan.", "plan_file", required=True)
@click.option(
    "--reason",
    type=click.Choice([each.value for each in CHOSEN_REASONS]),
    required=True,
    help="Why.",
)
@click.option("--enclave", metavar="HOST:PORT", help="Stop the run in this enclave.")
@path_option("--receipt", "FILE", "Or name the receipt that you dispute.")
@allow_simulated_option
@_measure_options
@case_input.note_option
@case_input.out_option
@passphrase_file_option
@verb
def raise_alert(
    output: Output,
    key: Path,
    plan_file: Path,
    reason: str,
    enclave: str | None,
    receipt: Path | None,
    allow_simulated: bool,
    note: str,
    out: Path | None,
    passphrase_file: Path | None,
    **measures: Any,
) -> None:
    """Stop a run and withhold its scores, or dispute a result. Either opens a case."""
    from orchestrator.party.alerting import source_of, stop_run
    from orchestrator.party.link import require_accepted
    from orchestrator.plan.file import read_plan

    if bool(enclave) == bool(receipt):
        advice = "Pass --enclave to stop a run, or --receipt to dispute one that has ended."
        raise bad_usage("say what the alert is about", advice)
    plan, desk = read_plan(plan_file), case_input.open_desk(key, passphrase_file)
    source = source_of(plan, desk.key)
    require_accepted(plan, allow_simulated)
    output.label_simulated(plan.attestation.simulated)
    disputed = case_input.receipt_under(receipt, plan.digest, allow_simulated) if receipt else None
    contained, failure = None, None
    if enclave:
        # The run is stopped first, so that no trouble with a ledger can delay that.
        try:
            stopped = stop_run(plan, desk.key, enclave, Reason(reason), allow_simulated)
            contained = stopped.alert.clock, stopped.milliseconds
            begun = len(stopped.answer.approvals) == len(Role)
            output.say(f"Contained in {stopped.milliseconds:,} ms. {_CONTAINED[begun]}")
        except Refused as refusal:
            failure = _not_stopped(refusal)
    fields: dict[str, Any] = {
        "simulated": plan.attestation.simulated,
        "stopped": contained is not None,
        "containment_ms": contained and contained[1],
    }
    try:
        said = desk.open(
            plan,
            source,
            Reason(reason),
            note,
            _measures(**measures),
            receipt=disputed,
            contained=contained,
        )
    except BlindevalError as error:
        if not (contained and error.reason == "unknown_attempt"):
            output.fail(failure or error, **fields)
        output.say("You had not approved this run, so there is no attempt to open a case about.")
    else:
        fields |= case_report.report_said(output, key, said, "raised", out)
    if failure:
        output.fail(failure, **fields)
    output.result(fields)


def _not_stopped(refusal: Refused) -> Refused:
    if refusal.reason == "out_of_order":
        problem = "the receipt was already signed, so no score is withheld"
        return Refused("too_late", problem, "The case can only dispute the result.")
    return Refused(refusal.reason, f"the run was NOT stopped: {refusal.message}", refusal.advice)


@click.command("list")
@key_option(required=False)
@case_input.export_option
@verb
def list_cases(output: Output, key: Path | None, export: Path | None) -> None:
    """List the cases in your ledger, or in an export."""
    from orchestrator.ledger.cases.desk import cases_in

    listed = [case_report.fields_of(each, key) for each in cases_in(key, export)]
    for fields in listed:
        failed = fields.get("notifications", {}).get("failures")
        output.say(
            f"{fields['id'][:12]}  {fields['state']:<9}  {fields['benchmark']} attempt "
            f"{fields['attempt']}: {fields['reason']}, from the {fields['source']}"
            f"{' (SIMULATED)' * fields['simulated']}{'  NOT DELIVERED' * bool(failed)}"
        )
    if not listed:
        output.say("No cases.")
    output.result({"cases": listed})


@click.command()
@case_input.id_argument
@key_option(required=False)
@case_input.export_option
@verb
def show(output: Output, case_id: str, key: Path | None, export: Path | None) -> None:
    """Show one case: who said what, when, and about which artefacts. ID may be cut short."""
    from orchestrator.ledger.cases.desk import find_case

    found = find_case(case_id, key, export)
    fields = case_report.describe(output, found, key)
    digests = {"plan": fields["plan_digest"], **fields["commitments"]}
    for name, value in (digests | {"receipt": found.receipt, "transcript": found.evidence}).items():
        if value:
            output.say(f"  {name.replace('_', ' ').capitalize()}: {value}")
    output.result({"case": fields})


@click.command()
@case_input.id_argument
@key_option()
@case_input.export_option
@_measure_options
@case_input.note_option
@case_input.out_option
@passphrase_file_option
@verb
def act(
    output: Output,
    case_id: str,
    key: Path,
    export: Path | None,
    note: str,
    out: Path | None,
    passphrase_file: Path | None,
    **measures: Any,
) -> None:
    """Quarantine an artefact, suspend a party, hold the scorer or add a note."""
    from orchestrator.ledger.cases.desk import find_case
    from orchestrator.ledger.cases.events import Noted

    found = find_case(case_id, key, export)
    events = _measures(**measures).events(found.id)
    events += [Noted(case=found.id, clock=int(time.time()), note=note)] if note else []
    if not events:
        advice = "Pass --quarantine, --suspend, --hold-scorer or --note."
        raise bad_usage("there is nothing to add", advice)
    said = case_input.open_desk(key, passphrase_file).add(found, events)
    output.result(case_report.report_said(output, key, said, "acted", out))


@click.command()
@case_input.id_argument
@key_option()
@case_input.export_option
@click.option("--uphold", is_flag=True, help="The alert was right. The result is struck.")
@click.option("--revoke", is_flag=True, help="The alert was wrong. Its measures end.")
@click.option("--lift", is_flag=True, help="With --uphold: end the measures all the same.")
@path_option("--with", "FILE", "The other party's signature.", "other")
@case_input.note_option
@case_input.out_option
@passphrase_file_option
@verb
def resolve(
    output: Output,
    case_id: str,
    key: Path,
    export: Path | None,
    uphold: bool,
    revoke: bool,
    lift: bool,
    other: Path | None,
    note: str,
    out: Path | None,
    passphrase_file: Path | None,
) -> None:
    """Sign a ruling. It takes the arbiter, or both parties."""
    from orchestrator.ledger.cases.desk import find_case
    from orchestrator.ledger.cases.eventfile import read_events

    if uphold == revoke or (lift and revoke):
        advice = "Pass --uphold, --uphold --lift or --revoke."
        raise bad_usage("say what the ruling is", advice)
    if other and note:
        advice = "Add yours with `blindeval case act --note`."
        raise bad_usage("a joint ruling carries its first signer's note", advice)
    found, theirs = find_case(case_id, key, export), read_events(other)[-1] if other else None
    desk = case_input.open_desk(key, passphrase_file)
    said = desk.resolve(found, "upheld" if uphold else "revoked", lift, note, theirs)
    if uphold and found.held_scorers and not theirs:
        output.say("This upholds the hold on the scorer too. It strikes each earlier result of")
        output.say("that scorer whose plan entitles the signers to rule.")
    output.result(case_report.report_said(output, key, said, "ruling", out))


@click.command("file")
@click.argument("files", type=Path, nargs=-1, required=True, metavar="FILE...")
@key_option()
@passphrase_file_option
@verb
def file_events(
    output: Output, files: tuple[Path, ...], key: Path, passphrase_file: Path | None
) -> None:
    """Record in your ledger what the arbiter or the other party signed: all of it, or none."""
    from orchestrator.ledger.cases.eventfile import read_events

    events = [event for path in files for event in read_events(path)]
    filed = case_input.open_desk(key, passphrase_file).file(events)
    output.result({"id": filed.id, **case_report.report_filed(output, key, filed)})


case = Verbs(
    "case",
    [
        *(raise_alert, list_cases, show, act, resolve, file_events),
        *(case_arbiter.arbiter, case_arbiter.transcript, case_arbiter.rescore),
        *(case_notices.notify, case_notices.remind),
    ],
    "Raise an alert, and follow its case to a ruling.",
)
