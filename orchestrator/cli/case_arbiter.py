"""The verbs of `blindeval case` that only an arbiter uses."""

import hashlib
import secrets
import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli import case_input, case_report
from orchestrator.cli.options import (
    allow_simulated_option,
    key_option,
    passphrase_file_option,
    path_option,
    together,
)
from orchestrator.cli.output import Output, verb
from orchestrator.protocol.errors import BadInput

if TYPE_CHECKING:
    from orchestrator.ledger.cases.desk import Desk
    from orchestrator.ledger.cases.rules import Case
    from orchestrator.protocol.receipt import Receipt
    from orchestrator.protocol.transcript import RunTranscript


@click.command()
@key_option()
@case_input.new_file_option("--out", "Default: beside the key, ending in .arbiter.")
@passphrase_file_option
@verb
def arbiter(output: Output, key: Path, out: Path | None, passphrase_file: Path | None) -> None:
    """Write the public file with which a plan names you as its arbiter."""
    from orchestrator.plan.file import write_arbiter
    from orchestrator.protocol.parties import Arbiter
    from orchestrator.storage.keys import read_public_key

    public, out = key.with_suffix(".pub"), out or key.with_suffix(".arbiter")
    name = (read_public_key(public)[1] if public.is_file() else key.stem).strip()
    if not (name.isprintable() and 0 < len(name) <= 100):
        advice = f"Correct it in {public}."
        raise BadInput("bad_name", "a name is 1 to 100 printable characters", advice)
    named = Arbiter.of(name, case_input.open_desk(key, passphrase_file).key)
    write_arbiter(out, named)
    output.say(f"Wrote {out}. Send it to both parties, for `blindeval plan init --arbiter`.")
    output.result({"arbiter": out, "name": name, "key": named.public_key})


_evidence_options = together(
    case_input.id_argument,
    key_option(),
    case_input.export_option,
    path_option("--receipt", "FILE", "The run's, with transcript.sealed beside it.", required=True),
    allow_simulated_option,
    passphrase_file_option,
)


def _evidence(
    output: Output,
    case_id: str,
    key: Path,
    export: Path | None,
    receipt: Path,
    allow_simulated: bool,
    passphrase_file: Path | None,
) -> tuple["Desk", "Case", "Receipt", "RunTranscript"]:
    from orchestrator.ledger.cases.desk import find_case
    from orchestrator.ledger.cases.transcripts import open_transcript
    from orchestrator.party.results import TRANSCRIPT

    case, desk = find_case(case_id, key, export), case_input.open_desk(key, passphrase_file)
    verified = case_input.receipt_under(receipt, case.opened.plan_digest, allow_simulated)
    opened = open_transcript(receipt.with_name(TRANSCRIPT), verified, desk.key)
    summary = opened.summary
    output.label_simulated(verified.simulated)
    output.say(
        f"The run itself ended {summary.outcome}{f': {summary.cause}' * bool(summary.cause)}"
    )
    if not summary.complete:
        output.say("The transcript reached the plan's cap, so its end is missing.", fg="yellow")
    return desk, case, verified, opened


def _summary_fields(receipt: "Receipt", opened: "RunTranscript") -> dict[str, Any]:
    summary = opened.summary.model_dump(exclude={"version", "symbols"})
    return {"simulated": receipt.simulated, **summary}


@click.command()
@_evidence_options
@case_input.new_file_option(
    "--out", "It will hold the prompts. Only you can read it.", required=True
)
@verb
def transcript(output: Output, out: Path, **options: Any) -> None:
    """Open the sealed transcript, and write each request and its reply as JSON Lines."""
    from orchestrator.ledger.cases.transcripts import readable_lines
    from orchestrator.storage.files import write_new_file

    _, _, receipt, opened = _evidence(output, **options)
    lines = list(readable_lines(opened))
    write_new_file(out, b"".join(lines), private=True)
    output.say(f"Wrote {len(lines):,} requests to {out}. Show it to neither party.")
    output.result({**_summary_fields(receipt, opened), "requests": len(lines), "transcript": out})


@click.command()
@_evidence_options
@path_option("--prompts", "PATH", "With their answers.", required=True)
@click.option("--code", metavar="FILE|stock:NAME", help="The scorer. Default: the plan's.")
@click.option("--setting", "settings", multiple=True, metavar="NAME=VALUE", help="For the scorer.")
@case_input.new_file_option("--findings", "Your private record of the scores. Default: a new name.")
@case_input.note_option
@case_input.out_option
@verb
def rescore(
    output: Output,
    prompts: Path,
    code: str | None,
    settings: tuple[str, ...],
    findings: Path | None,
    note: str,
    out: Path | None,
    **options: Any,
) -> None:
    """Score the transcript's replies again, and sign whether the run's scores agree."""
    from orchestrator.ledger.cases import rescoring
    from orchestrator.ledger.cases.eventfile import unused_name
    from orchestrator.ledger.cases.events import Rescored
    from orchestrator.plan.template import typed_settings
    from orchestrator.protocol.formats import Format
    from orchestrator.storage.files import json_bytes, write_new_file

    desk, case, receipt, opened = _evidence(output, **options)
    found = rescoring.rescore(receipt.plan, opened, prompts, code, typed_settings(settings))
    fields = {**_summary_fields(receipt, opened), **asdict(found)}
    # The salt stops a reader of the ledger from testing guesses at the scores.
    salt = secrets.token_hex(32)
    record = json_bytes({**Format.FINDINGS.heading, "case": case.id, **fields, "salt": salt})
    findings = findings or unused_name(case.id, "findings")
    write_new_file(findings, record, private=True)
    for name, value in found.found.items():
        claimed = f", where the run gave {found.claimed[name]}" if found.claimed else ""
        output.say(f"  {name}: {'no value' if value is None else value}{claimed}")
    if found.missing:
        lacking = f"The transcript has no reply to {found.missing:,} of {found.asked:,} requests"
        output.say(f"{lacking}. They count as errors, so nothing is compared.", fg="yellow")
    output.say(f"Wrote {findings}, which holds these scores. Keep it to yourself.")
    event = Rescored(
        case=case.id,
        clock=int(time.time()),
        scorer=found.scorer,
        evidence=str(receipt.transcript),
        findings=hashlib.sha256(record).hexdigest(),
        agrees=found.agrees,
        note=note,
    )
    said = case_report.report_said(output, options["key"], desk.add(case, [event]), "rescored", out)
    output.result({**fields, "findings": findings, **said})
