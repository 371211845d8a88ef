"""`blindeval plan diff` and `plan renew`."""

import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli.options import path_option
from orchestrator.cli.output import Output, command, verb
from orchestrator.protocol.parties import Role

if TYPE_CHECKING:
    from orchestrator.plan.objections import Objection
    from orchestrator.protocol.plan import Plan


def say_refusals(
    output: Output, refused: Mapping[Role, Sequence["Objection"]], words: str
) -> dict[Role, Any]:
    """Returns them for `--json`."""
    for role, found in refused.items():
        for each in found:
            output.say(f"The {role}'s {words}: {each.cause}.", fg="yellow")
    return {role: [each._asdict() for each in found] for role, found in refused.items()}


@click.command()
@click.argument("old", type=Path)
@click.argument("new", type=Path)
@verb
def diff(output: Output, old: Path, new: Path) -> None:
    """Say in words all that changed from OLD to NEW, and how the bits change."""
    from orchestrator.plan.changes import changes
    from orchestrator.plan.file import read_plan
    from orchestrator.plan.objections import objections
    from orchestrator.plan.policy import StandingPolicy
    from orchestrator.plan.summary import capacities, warnings

    before, after = read_plan(old), read_plan(new)
    found = changes(before, after)
    if found:
        output.say(f"From plan {before.digest[:16]} to plan {after.digest[:16]}", bold=True)
    else:
        output.say(f"Both are plan {after.digest[:16]}. At most their comments and layout differ.")
    for change in found:
        output.say(f"  {change.sentence}")
    output.say("The most bits that each can receive", bold=True)
    was, now = capacities(before), capacities(after)
    bits = {who: {"old": was.get(who, 0), "new": now.get(who, 0)} for who in was | now}
    for who, each in bits.items():
        step = round(each["new"] - each["old"], 2)
        change_words = f"{'up' if step > 0 else 'down'} {abs(step):,} from {each['old']:,}"
        line = f"  The {who}: {each['new']:,}, {change_words if step else 'as before'}."
        output.say(line, fg="yellow" if step > 0 else None)
    warned = [each for each in warnings(after) if each not in warnings(before)]
    for warning in warned:
        output.say(f"New warning: {warning}", fg="yellow")
    policy = StandingPolicy()
    refused = {
        role: [
            e for e in objections(policy, after, role) if e not in objections(policy, before, role)
        ]
        for role in Role
    }
    if not any(refused.values()):
        output.say("The default standing policy refuses nothing new.")
    output.result(
        {
            "old_digest": before.digest,
            "new_digest": after.digest,
            "changes": [change.fields for change in found],
            "capacity_bits": bits,
            "new_warnings": warned,
            "newly_refused": say_refusals(output, refused, "default policy newly refuses this"),
        }
    )


@click.command()
@click.argument("file", type=Path, default="plan.toml")
@path_option("--out", "FILE", "Where to write it. Default: the next free name, as in plan-2.toml.")
@verb
def renew(output: Output, file: Path, out: Path | None) -> None:
    """Copy a plan with a new run id, for another attempt. The old file stays."""
    from orchestrator.plan.file import read_plan, renewed
    from orchestrator.storage.files import write_new_file

    data = renewed(file)
    write_new_file(out := out or _next_name(file), data, private=False)
    plan = read_plan(out)
    output.say(f"Wrote {out}, with a new run id. Its digest is {plan.digest}.")
    theirs = command("plan", "diff", file.name, out.name)
    output.say(f"Send it to the other party, who checks it with: {theirs}")
    for line in _reminders(plan):
        output.say(line)
    output.result({"plan": out, "plan_digest": plan.digest, "run_id": plan.run_id})


def _next_name(file: Path) -> Path:
    """Only a short number is a count. A longer one is likely a year or a date."""
    numbered = re.fullmatch(r"(.+)-([1-9][0-9]?)", file.stem)
    stem, last = (numbered[1], int(numbered[2])) if numbered else (file.stem, 1)
    names = (file.with_stem(f"{stem}-{number}") for number in itertools.count(last + 1))
    return next(name for name in names if not (name.exists() or name.is_symlink()))


def _reminders(plan: "Plan") -> list[str]:
    lines = [
        "Each party needs a new --workspace for it. An earlier `policy allow` does not cover it."
    ]
    if any(metric.ladder for metric in plan.release.metrics):
        lines.append("If the last run moved a ladder, update its `best` before you send the plan.")
    return lines
